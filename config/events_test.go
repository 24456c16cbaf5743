package config

import (
	"bytes"
	"testing"
)

func eventsFlag(json string) Sources {
	return Sources{Flags: []Flag{{Name: "--kv-events-config", Key: "kv_events", Value: json}}}
}

func TestVLLMsEventsConfig(t *testing.T) {
	for json, enabled := range map[string]bool{
		`{}`: false,
		`{"enable_kv_cache_events":true,"publisher":"null"}`:                      false,
		`{"enable_kv_cache_events":true,"publisher":null,"replay_endpoint":null}`: true,
		`{"enable_kv_cache_events": true, "publisher": "zmq", "endpoint": "tcp://epp:5557", "replay_endpoint": "tcp://*:5558",
		  "buffer_steps": 5, "hwm": 6, "max_queue_size": 7, "topic": "kv@10.0.0.1@org/model"}`: true,
	} {
		loaded := mustLoad(t, eventsFlag(json))
		equal(t, json, loaded.KVEvents.Enabled(), enabled)
		var printed bytes.Buffer
		if err := loaded.WriteYAML(&printed, nil); err != nil {
			t.Fatal(err)
		}
		equal(t, "printed back", mustLoad(t, Sources{File: writeFile(t, "kvhost.yaml", printed.String())}).KVEvents, loaded.KVEvents)
	}
	for _, endpoint := range []string{"5557", "*:5557", "tcp://*", "tcp://*:0", "tcp://:1", "inproc://events", "ipc://"} {
		refused(t, eventsFlag(`{"endpoint": "`+endpoint+`"}`), "--kv-events-config: kv_events.endpoint")
	}
}
