//go:build llama

package main

import (
	"fmt"
	"hash"
	"io"
	"os"
	"syscall"
)

// mappedFiles are files that this process maps, and whose content is part of every key.
// Whoever writes to one, as cp does, changes what the process computes. A write moves
// the file's times before its bytes, so a step is sound if they are the same after it.
type mappedFiles struct {
	files   []*os.File
	seen    []os.FileInfo
	newHash func() hash.Hash
	digest  string
}

// openMapped hashes files that are about to be mapped, and keeps them open.
func openMapped(newHash func() hash.Hash, paths ...string) (m *mappedFiles, err error) {
	m = &mappedFiles{newHash: newHash}
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		info, err := file.Stat()
		if err != nil {
			return nil, err
		}
		m.files, m.seen = append(m.files, file), append(m.seen, info)
	}
	m.digest, err = m.hash()
	return m, err
}

func (m *mappedFiles) hash() (string, error) {
	h := m.newHash()
	for i, file := range m.files {
		if _, err := io.Copy(h, io.NewSectionReader(file, 0, m.seen[i].Size())); err != nil {
			return "", err
		}
	}
	return fmt.Sprintf("%x", h.Sum(nil)), nil
}

// checkLoaded follows a load by name, which must have found the files that were hashed.
func (m *mappedFiles) checkLoaded() error {
	for i, file := range m.files {
		if now, err := os.Stat(file.Name()); err != nil || !os.SameFile(now, m.seen[i]) {
			return fmt.Errorf("%s was replaced while it was being loaded", file.Name())
		}
	}
	return m.checkUnchanged()
}

func (m *mappedFiles) checkUnchanged() error {
	for i, file := range m.files {
		before := m.seen[i]
		now, err := file.Stat()
		if err != nil {
			return err
		}
		same := now.Size() == before.Size() && now.ModTime().Equal(before.ModTime())
		// mv and chmod move only this time, but so does a copy that puts the other back.
		if same && changeTime(now) != changeTime(before) {
			digest, err := m.hash()
			same = err == nil && digest == m.digest
		}
		if !same {
			return fmt.Errorf("%s was written to while in use", file.Name())
		}
		m.seen[i] = now
	}
	return nil
}

func changeTime(info os.FileInfo) syscall.Timespec { return info.Sys().(*syscall.Stat_t).Ctim }
