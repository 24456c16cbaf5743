package sdk

import (
	"encoding/json"
	"fmt"
	"net"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

type zone string

type diskOptions struct {
	Path Path `json:"path"`
	Size Size `json:"size"`
}

type login struct {
	User string `json:"user"`
	PIN  int    `json:"pin"`
}

type testOptions struct {
	Memory   Size          `json:"memory" doc:"how much to keep"`
	Eviction string        `json:"eviction" oneof:"lru arc"`
	Timeout  time.Duration `json:"timeout"`
	Threads  int8          `json:"threads"`
	Port     uint16        `json:"port"`
	Ratio    float32       `json:"ratio"`
	Direct   bool          `json:"direct"`
	Disk     *diskOptions  `json:"disk"`
	Servers  []string      `json:"servers"`
	Weights  map[zone]int  `json:"weights"`
	Address  net.IP        `json:"address"`
	Login    login         `json:"login" secret:"true"`
	Child    *Spec         `json:"child"`
	Extra    any           `json:"extra"`
	Untagged string
}

func decodeText(text string, into any) error {
	var given map[string]any
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&given); err != nil {
		return err
	}
	return DecodeOptions(given, into, "/etc/kv")
}

var goodOptions = map[string]testOptions{
	`{"memory": null}`:                      {},
	`{"MEMORY": "1.5 gib"}`:                 {Memory: 3 << 29},
	`{"memory": 1e9}`:                       {Memory: 1e9},
	`{"memory": "4.1MB"}`:                   {Memory: 4_100_000},
	`{"eviction": "ARC"}`:                   {Eviction: "arc"},
	`{"timeout": "1m 30S"}`:                 {Timeout: 90 * time.Second},
	`{"timeout": "7d"}`:                     {Timeout: 168 * time.Hour},
	`{"threads": " -3 ", "port": 6379}`:     {Threads: -3, Port: 6379},
	`{"ratio": "0.5", "direct": "Yes"}`:     {Ratio: 0.5, Direct: true},
	`{"disk": {"path": "../kv %s"}}`:        {Disk: &diskOptions{Path: "/etc/kv %s"}},
	`{"disk": {"path": "/kv"}}`:             {Disk: &diskOptions{Path: "/kv"}},
	`{"servers": ["a", 7]}`:                 {Servers: []string{"a", "7"}},
	`{"weights": {"East": 2}}`:              {Weights: map[zone]int{"East": 2}},
	`{"address": "127.0.0.1"}`:              {Address: net.IPv4(127, 0, 0, 1)},
	`{"extra": [true]}`:                     {Extra: []any{true}},
	`{"child": {"role": "Consumer"}}`:       {Child: &Spec{Role: Consumer}},
	`{"child": {"options": {"Kept": "1"}}}`: {Child: &Spec{Options: map[string]any{"Kept": "1"}}},
}

var badOptions = map[string]string{
	`{"memroy": 1}`:                `memroy: unknown key; did you mean "memory"?`,
	`{"untagged": "x"}`:            `untagged: unknown key`,
	`{"disk": {"zzz": 1}}`:         `disk.zzz: unknown key; use one of path, size`,
	`{"Memory": 1, "memory": 2}`:   `memory: is also set as "Memory"`,
	`{"memory": "-1"}`:             `memory: "-1" is not a size`,
	`{"memory": "9e9TiB"}`:         `is not a size`,
	`{"memory": [1]}`:              `memory: must be a single size`,
	`{"eviction": "lfu"}`:          `eviction: "lfu" is not known; did you mean "lru"?`,
	`{"timeout": 5}`:               `timeout: "5" is not a duration`,
	`{"threads": 128}`:             `threads: "128" is not a whole number that fits 8 bits`,
	`{"port": -1}`:                 `port: "-1" is not a whole number from 0`,
	`{"ratio": "NaN"}`:             `ratio: "NaN" is not a number`,
	`{"ratio": 1e39}`:              `is not a number`,
	`{"direct": "maybe"}`:          `direct: "maybe" is not true or false`,
	`{"disk": "/kv"}`:              `disk: must be a map`,
	`{"servers": "a"}`:             `servers: must be a list`,
	`{"servers": ["a", {}]}`:       `servers[1]: must be a single string`,
	`{"port": "x", "direct": "y"}`: "is not true or false\nport: ",
}

func TestDecodeOptions(t *testing.T) {
	for text, want := range goodOptions {
		var got testOptions
		if err := decodeText(text, &got); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v and %v, want %+v", text, got, err, want)
		}
	}
	for text, want := range badOptions {
		if err := decodeText(text, &testOptions{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestDecodingLeavesTheDefaultsAlone(t *testing.T) {
	defaults := testOptions{Disk: &diskOptions{Path: "/kv", Size: 1}, Servers: []string{"a"}}
	got := defaults
	if err := decodeText(`{"disk": {"size": 2}, "servers": ["b"]}`, &got); err != nil {
		t.Fatal(err)
	}
	if *got.Disk != (diskOptions{"/kv", 2}) || defaults.Disk.Size != 1 || defaults.Servers[0] != "a" {
		t.Errorf("got %+v, and the defaults are now %+v and %v", got.Disk, defaults.Disk, defaults.Servers)
	}
}

func TestAnErrorNeverQuotesASecret(t *testing.T) {
	err := decodeText(`{"login": {"pin": "hunter2"}, "port": "http"}`, &testOptions{})
	if text := fmt.Sprint(err); strings.Contains(text, "hunter2") || !strings.Contains(text, "login.pin") || !strings.Contains(text, `"http"`) {
		t.Errorf("got %q, want both keys named and only the port quoted", text)
	}
}

func TestDeclaredOptions(t *testing.T) {
	type account struct {
		Token string `json:"token" secret:"true"`
	}
	type weighted struct {
		Spec
		Weight int `json:"weight"`
	}
	defaults := struct {
		Memory   Size            `json:"memory"`
		Timeout  time.Duration   `json:"timeout"`
		Eviction string          `json:"eviction" oneof:"lru arc"`
		Address  net.IP          `json:"address"`
		Disk     *diskOptions    `json:"disk"`
		Account  account         `json:"account"`
		Accounts []account       `json:"accounts"`
		Children []*Spec         `json:"children"`
		Named    map[string]Spec `json:"named"`
		Weighted weighted        `json:"weighted"`
	}{Memory: 1 << 30, Timeout: time.Second, Account: account{"hunter2"}}
	var got []string
	for _, o := range declareOptions(defaults) {
		got = append(got, fmt.Sprintf("%s;%s;%s;%t", o.Name, o.Type, o.DefaultJson, o.Secret))
	}
	want := []string{
		`memory;size;"1GiB";false`, `timeout;duration;"1s";false`, `eviction;lru | arc;;false`, `address;string;;false`,
		`disk.path;path;;false`, `disk.size;size;;false`, `account.token;string;;true`, `accounts;list of map;;true`,
		`children;list of connector;;false`, `named;map;;true`, `weighted;map;;true`,
	}
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func FuzzDecodeOptions(f *testing.F) {
	for text := range goodOptions {
		f.Add(text)
	}
	for text := range badOptions {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var first, second testOptions
		err, again := decodeText(text, &first), decodeText(text, &second)
		if fmt.Sprint(err) != fmt.Sprint(again) || !reflect.DeepEqual(first, second) {
			t.Fatalf("two decodings differ: %+v (%v) and %+v (%v)", first, err, second, again)
		}
		if first.Memory < 0 || first.Timeout < 0 || !slices.Contains([]string{"", "lru", "arc"}, first.Eviction) {
			t.Fatalf("accepted %+v", first)
		}
	})
}

func FuzzSize(f *testing.F) {
	for _, text := range []string{"0", "17", "1.5GiB", "2 kb", "1e3MB", "inf", "8388607TiB"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var size, again Size
		if size.UnmarshalText([]byte(text)) != nil {
			return
		}
		if err := again.UnmarshalText([]byte(size.String())); err != nil || again != size || size < 0 {
			t.Fatalf("%q is %d, printed as %v, which reads back as %d (%v)", text, size, size, again, err)
		}
	})
}
