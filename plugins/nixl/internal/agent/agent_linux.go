// Package agent is a NIXL agent on the UCX backend. It loads NVIDIA's C API at run
// time, so building it needs neither the library nor cgo.
package agent

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Config says how to start an agent.
type Config struct {
	// Library is libnixl_capi.so, or the directory that it or its wheel is in.
	Library string
	// LoopbackOnly keeps UCX off all other network interfaces.
	LoopbackOnly bool
}

// Identity is what another agent needs in order to read from one.
type Identity struct {
	// Name is new in every process, so a restarted owner is never taken for the old one.
	Name     string `json:"name"`
	Metadata []byte `json:"metadata"`
}

// Extent is a range of an agent's address space.
type Extent struct {
	Address uint64 `json:"address"`
	Length  uint64 `json:"length"`
}

// ExtentOf returns where memory is. The memory must lie outside Go's heap.
func ExtentOf(memory []byte) Extent {
	return Extent{uint64(uintptr(unsafe.Pointer(unsafe.SliceData(memory)))), uint64(len(memory))}
}

var (
	// ErrNoLibrary marks the error of a library that could not be loaded.
	ErrNoLibrary = errors.New("NIXL cannot be loaded")
	// ErrReading says that an agent was left open, since a read may still land in its memory.
	ErrReading = errors.New("a read has not ended")

	errClosed = errors.New("the agent is closed")
)

// Agent reads other agents' memory, and lets them read its own. It is safe for
// concurrent use.
type Agent struct {
	nixl            *library
	name            string
	handle, backend handle

	mu      sync.Mutex
	closed  bool
	regions []handle
	buffers [][]byte
	// reads counts the reads under way, by owner. NIXL cannot report on the reads from an
	// owner that it has forgotten, so an owner is stale until its last read has ended.
	reads map[string]int
	stale map[string]bool
}

// Start loads the library and starts an agent, with a thread that serves readers.
func Start(config Config) (*Agent, error) {
	dropInheritedSettings()
	configureUCX(config.LoopbackOnly)
	nixl, err := loadLibrary(config.Library)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoLibrary, err)
	}
	a := &Agent{nixl: nixl, name: "kvhost-" + rand.Text(), reads: map[string]int{}, stale: map[string]bool{}}
	settings := agentConfig{
		progressThread: true, threadSync: readWriteLock, workers: 1,
		// The longest that the idle thread sleeps; traffic wakes it. With 0 it would spin.
		progressDelayMicros: 100_000,
	}
	if err := nixl.createAgent(a.name, &settings, &a.handle).err("create an agent"); err != nil {
		return nil, err
	}
	if err := a.createBackend(); err != nil {
		nixl.destroyAgent(a.handle)
		return nil, err
	}
	return a, nil
}

func (a *Agent) createBackend() error {
	var params handle
	if err := a.nixl.createParams(&params).err("create parameters"); err != nil {
		return err
	}
	defer a.nixl.destroyParams(params)
	return a.nixl.createBackend(a.handle, "UCX", params, &a.backend).err("start UCX")
}

// Expose lets other agents read memory, which must stay mapped until Close succeeds.
func (a *Agent) Expose(memory []byte) (Identity, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := a.register(memory); err != nil {
		return Identity{}, err
	}
	var data unsafe.Pointer
	var length uint64
	if err := a.nixl.localMetadata(a.handle, &data, &length).err("describe its agent"); err != nil {
		return Identity{}, err
	}
	defer a.nixl.free(data)
	return Identity{a.name, bytes.Clone(unsafe.Slice((*byte)(data), length))}, nil
}

// NewBuffer returns memory to read into. It lasts until Close.
func (a *Agent) NewBuffer(size int) ([]byte, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	buffer, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, fmt.Errorf("mapping a staging buffer: %w", err)
	}
	_ = unix.Madvise(buffer, unix.MADV_DONTDUMP) // Only advice: no cache in a core dump.
	if err := a.register(buffer); err != nil {
		return nil, errors.Join(err, unix.Munmap(buffer))
	}
	a.buffers = append(a.buffers, buffer)
	return buffer, nil
}

func (a *Agent) register(memory []byte) error {
	if a.closed {
		return errClosed
	}
	var list handle
	if err := a.nixl.createRegions(hostMemory, &list).err("create a list"); err != nil {
		return err
	}
	extent := ExtentOf(memory)
	result := a.nixl.addRegion(list, extent.Address, extent.Length, 0, 0, 0)
	if result == success {
		result = a.nixl.register(a.handle, list, 0)
	}
	if result != success {
		a.nixl.destroyRegions(list)
		return result.err("register memory")
	}
	a.regions = append(a.regions, list)
	return nil
}

// Read copies an owner's extents, end to end, into a buffer from NewBuffer.
//
// It takes no context, because NIXL cannot cancel a read: one that is released still
// lands when a frozen owner wakes. So Read blocks until the buffer is safe to reuse,
// however long that takes.
func (a *Agent) Read(owner Identity, from []Extent, buffer []byte) error {
	into := make([]Extent, len(from))
	for i, extent := range from {
		into[i] = ExtentOf(buffer[:extent.Length:len(buffer)])
		buffer = buffer[extent.Length:]
	}
	if err := a.beginRead(owner); err != nil {
		return err
	}
	defer a.endRead(owner.Name)

	request, err := a.newRequest(owner.Name, from, into)
	if err != nil {
		return err
	}
	defer a.nixl.destroyRequest(request)
	defer a.nixl.releaseRequest(a.handle, request)

	began := time.Now()
	result := a.nixl.postRequest(a.handle, request, 0)
	for result == inProgress {
		pause(time.Since(began))
		result = a.nixl.requestStatus(a.handle, request)
	}
	return result.err("read")
}

// pause waits between two polls, for a small share of the time that a read has taken.
func pause(elapsed time.Duration) {
	wait := min(max(elapsed/16, 20*time.Microsecond), 100*time.Millisecond)
	if wait >= time.Millisecond {
		time.Sleep(wait)
		return
	}
	// An idle Go runtime rounds a sleep up to a millisecond.
	short := unix.NsecToTimespec(wait.Nanoseconds())
	_ = unix.Nanosleep(&short, nil) // A signal only makes the next poll early.
}

func (a *Agent) newRequest(owner string, from, into []Extent) (request handle, _ error) {
	var lists [2]handle
	for i, extents := range [][]Extent{into, from} {
		if err := a.nixl.createExtents(hostMemory, &lists[i]).err("create a list"); err != nil {
			return 0, err
		}
		defer a.nixl.destroyExtents(lists[i])
		for _, extent := range extents {
			if err := a.nixl.addExtent(lists[i], extent.Address, extent.Length, 0).err("add to a list"); err != nil {
				return 0, err
			}
		}
	}
	result := a.nixl.createRequest(a.handle, readOperation, lists[0], lists[1], owner, &request, 0)
	return request, result.err("prepare a read")
}

// beginRead introduces the owner if NIXL does not know it: it is new, or NIXL has
// dropped it after a broken connection.
func (a *Agent) beginRead(owner Identity) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed {
		return errClosed
	}
	if a.nixl.checkRemote(a.handle, owner.Name, 0) != success {
		var name unsafe.Pointer
		if err := a.nixl.loadRemote(a.handle, owner.Metadata, uint64(len(owner.Metadata)), &name).err("connect"); err != nil {
			return err
		}
		a.nixl.free(name)
	}
	a.reads[owner.Name]++
	return nil
}

func (a *Agent) endRead(owner string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.reads[owner]--
	if a.reads[owner] == 0 {
		delete(a.reads, owner)
		a.dropIfStale(owner)
	}
}

// Forget frees the connection to an owner that is gone, once its reads have ended.
func (a *Agent) Forget(owner string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.stale[owner] = true
	if a.reads[owner] == 0 && !a.closed {
		a.dropIfStale(owner)
	}
}

func (a *Agent) dropIfStale(owner string) {
	if a.stale[owner] && a.nixl.checkRemote(a.handle, owner, 0) == success {
		a.nixl.invalidateRemote(a.handle, owner)
	}
	delete(a.stale, owner)
}

// Close stops the agent and frees its buffers. If it fails, as with [ErrReading],
// NIXL may go on using all its memory until the process ends.
func (a *Agent) Close() error {
	// The lock is held for long only by a connection that hangs.
	if !a.mu.TryLock() {
		return ErrReading
	}
	defer a.mu.Unlock()
	a.closed = true
	if len(a.reads) > 0 {
		return ErrReading
	}
	for _, list := range a.regions {
		a.nixl.deregister(a.handle, list, 0)
		a.nixl.destroyRegions(list)
	}
	a.nixl.destroyBackend(a.backend)
	if err := a.nixl.destroyAgent(a.handle).err("stop its agent"); err != nil {
		return err
	}
	var errs []error
	for _, buffer := range a.buffers {
		errs = append(errs, unix.Munmap(buffer))
	}
	return errors.Join(errs...)
}
