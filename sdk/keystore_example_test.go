package sdk_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/kvhost/kvhost/sdk"
)

// directory keeps each value in a file. The embedded connector gives it the four
// methods, and the SDK finds its optional ones as usual.
type directory struct {
	sdk.Connector
	path string
}

func (d *directory) Traits() sdk.Traits { return sdk.Traits{Persistent: true} }

func (d *directory) file(key sdk.Key) string { return filepath.Join(d.path, key.String()) }

func (d *directory) Has(_ context.Context, key sdk.Key) (bool, error) {
	_, err := os.Stat(d.file(key))
	return err == nil, unlessAbsent(err)
}

func (d *directory) Get(_ context.Context, key sdk.Key, value io.Writer) (bool, error) {
	file, err := os.Open(d.file(key))
	if err != nil {
		return false, unlessAbsent(err)
	}
	defer file.Close()
	_, err = io.Copy(value, file)
	return true, err
}

func (d *directory) Put(_ context.Context, key sdk.Key, value *io.SectionReader) error {
	file, err := os.CreateTemp(d.path, "partial")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = io.Copy(file, value)
	if err = errors.Join(err, file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), d.file(key))
}

func (d *directory) Remove(_ context.Context, key sdk.Key) error {
	return unlessAbsent(os.Remove(d.file(key)))
}

func unlessAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func ExampleKeyByKey() {
	path, _ := os.MkdirTemp("", "chunks")
	defer os.RemoveAll(path)

	store := &directory{path: path}
	store.Connector = sdk.KeyByKey(store, 16)

	chunks := []sdk.Chunk{{Key: sdk.Key{1}, Value: []byte("kv")}, {Key: sdk.Key{2}}}
	fmt.Println(store.Store(context.Background(), chunks[:1]))
	fmt.Println(store.Lookup(context.Background(), chunks))
	// Output:
	// [stored] <nil>
	// [hit miss] <nil>
}
