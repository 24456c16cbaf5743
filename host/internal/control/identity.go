package control

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/connector"
)

const (
	// mostIdentities bounds the notes that are kept, of all stores together.
	mostIdentities = 64
	mostValueBytes = 200
)

// Difference is a setting that keeps a host from hitting the chunks of another.
type Difference struct {
	Setting string `json:"setting"`
	Here    string `json:"here"`
	Stored  string `json:"stored"`
}

// settings is an identity, by dotted path.
type settings map[string]string

// identities tells which settings differ when a store has only the chunks of other engines.
// Keys are digests, so the store cannot. Instead each host that has stored something leaves
// a note of its settings in its user's cache directory, and the next one compares. That covers
// a restart with another flag and a second engine on the machine, but not other machines.
type identities struct {
	own settings
	// note is the file that own goes to; empty if there is no cache directory.
	note        string
	differences []Difference
	saved       sync.Once
}

func (i *identities) open(c config.Config, identity any) {
	dir, prefix, err := notesOf(c.Connector)
	if err != nil || identity == nil {
		return
	}
	text, _ := json.Marshal(identity) // What cannot be encoded is not compared.
	i.own = settings{"cache.namespace": c.Cache.Namespace, "cache.secret": map[bool]string{true: "set"}[c.Cache.Secret != ""]}
	i.own.flatten("", string(text))
	i.note = filepath.Join(dir, prefix+shortDigest(fmt.Sprint(i.own))+".json")
	for n, other := range readNotes(dir, prefix) {
		if d := i.own.compare(other); n == 0 || len(d) < len(i.differences) {
			i.differences = d
		}
	}
}

// notesOf returns where the notes are, and how the names of those about a store start.
func notesOf(c config.Connector) (dir, prefix string, err error) {
	cache, err := os.UserCacheDir()
	store := strings.Join(connector.Directories(c), "\x00")
	if store == "" {
		store = connector.StoreDigest(c)
	}
	return filepath.Join(cache, "kvhost", "identities"), shortDigest(store) + "-", err
}

// LastUsedWithSecret reports whether this user's latest host on a store and in a namespace had a cache.secret.
func LastUsedWithSecret(store config.Connector, namespace string) bool {
	dir, prefix, err := notesOf(store)
	if err != nil {
		return false
	}
	notes := readNotes(dir, prefix)
	latest := slices.IndexFunc(notes, func(note settings) bool { return note["cache.namespace"] == namespace })
	return latest >= 0 && notes[latest]["cache.secret"] != ""
}

// save leaves the note once a store that outlives the host has one of its chunks.
func (i *identities) save(s connector.Snapshot) {
	if i.note == "" || s.StoredBytes+s.LoadedBytes == 0 || !s.Outlives {
		return
	}
	i.saved.Do(func() {
		text, _ := json.MarshalIndent(i.own, "", " ")
		// Without the note, explain only has less to say.
		_ = os.MkdirAll(filepath.Dir(i.note), 0o700)
		_ = os.WriteFile(i.note, text, 0o600)
	})
}

// readNotes returns those whose names have a prefix, newest first. It removes the oldest of all.
func readNotes(dir, prefix string) (notes []settings) {
	entries, _ := os.ReadDir(dir)
	var files []os.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b os.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for n, file := range files {
		path := filepath.Join(dir, file.Name())
		var note settings
		if n >= mostIdentities {
			_ = os.Remove(path)
		} else if strings.HasPrefix(file.Name(), prefix) {
			if text, err := os.ReadFile(path); err == nil && json.Unmarshal(text, &note) == nil {
				notes = append(notes, note)
			}
		}
	}
	return notes
}

// An identity may hold any variable of the engine's, and a credential among them must not be shown.
var credential = regexp.MustCompile(`(?i)secret|password|credential|(api|access)_?key|[._]token$`)

// flatten adds a JSON value. Text that is itself a JSON object or list is opened too.
func (s settings) flatten(path string, value any) {
	below := func(name any) string { return strings.Trim(fmt.Sprint(path, ".", name), ".") }
	switch value := value.(type) {
	case map[string]any:
		for name, child := range value {
			s.flatten(below(name), child)
		}
	case []any:
		for index, child := range value {
			s.flatten(below(index), child)
		}
	default:
		text := fmt.Sprint(value)
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		var nested any
		switch {
		case value == nil:
		case credential.MatchString(path):
			s[path] = "(hidden)"
		case strings.IndexAny(text, "{[") == 0 && decoder.Decode(&nested) == nil && !decoder.More():
			s.flatten(path, nested)
		case len(text) > mostValueBytes:
			s[path] = strings.ToValidUTF8(text[:mostValueBytes], "") + "… " + shortDigest(text)
		default:
			s[path] = text
		}
	}
}

func (s settings) compare(stored settings) (differences []Difference) {
	all := maps.Clone(s)
	maps.Copy(all, stored)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if s[name] != stored[name] {
			differences = append(differences, Difference{Setting: name, Here: s[name], Stored: stored[name]})
		}
	}
	return differences
}

func shortDigest(text string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(text))) }
