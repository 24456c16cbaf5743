package shm

import (
	"errors"
	"os"
	"reflect"
	"runtime"
	"testing"
)

func TestAFileIsSharedAndCannotBeResized(t *testing.T) {
	const size = 8192
	created, err := Create(size)
	if err != nil {
		t.Fatal(err)
	}
	defer created.Close()
	opened, err := Open(created.Path(), size)
	if err != nil {
		t.Fatal(err)
	}
	defer opened.Close()
	for _, other := range []int64{0, 2 * size} {
		if err := os.Truncate(opened.Path(), other); !errors.Is(err, os.ErrPermission) {
			t.Fatalf("resizing to %d gave %v", other, err)
		}
	}
	if opened.Bytes[size-1] = 7; created.Bytes[size-1] != 7 {
		t.Error("the mappings are not shared")
	}
}

func TestHugePagesKeepWhatBothSidesSee(t *testing.T) {
	const size = 2*hugePageBytes + 4096
	created, err := Create(size)
	if err != nil {
		t.Fatal(err)
	}
	defer created.Close()
	opened, err := Open(created.Path(), size)
	if err != nil {
		t.Fatal(err)
	}
	defer opened.Close()
	opened.Bytes[hugePageBytes] = 1
	created.UseHugePages()
	if created.Bytes[1] = 2; created.Bytes[hugePageBytes] != 1 || opened.Bytes[1] != 2 {
		t.Error("a byte was lost")
	}
	if address := reflect.ValueOf(opened.Bytes).Pointer(); address%hugePageBytes != 0 {
		t.Errorf("the file is mapped at %#x, where it can have no huge pages", address)
	}
}

func TestAPathOutlivesACollection(t *testing.T) {
	path := func() string {
		created, err := Create(4096)
		if err != nil {
			t.Fatal(err)
		}
		created.Bytes[0] = 7
		return created.Path()
	}()
	// Cleanups run in turn, so that of a later object shows that the file's has had its chance.
	for range 3 {
		cleaned := make(chan struct{})
		runtime.SetFinalizer(new([64]byte), func(*[64]byte) { close(cleaned) })
		runtime.GC()
		<-cleaned
	}
	opened, err := Open(path, 4096)
	if err != nil {
		t.Fatal(err)
	}
	defer opened.Close()
	if opened.Bytes[0] != 7 {
		t.Error("the path names another file")
	}
}
