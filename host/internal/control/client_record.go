package control

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/kvhost/kvhost/host/internal/trace"
)

// lastLinesWait lets the receipt of a request that was answered just before the end arrive.
const lastLinesWait = 300 * time.Millisecond

// Recorded says what a recording holds.
type Recorded struct {
	Requests int
	Measured trace.Measured
}

// span is where a line lies in a recording's file.
type span struct{ timestamp, offset, length int64 }

// Record writes the host's traffic to a new, empty file until ctx or the host ends. It
// calls begun once no request can be missed.
//
// A line comes when its request ends, and is written at once, so a recording that is killed
// keeps it. At the end the file is put in the order of arrival, with what the host has measured.
func (c Client) Record(ctx context.Context, file *os.File, begun func()) (Recorded, error) {
	status, err := c.Status(ctx)
	if err != nil {
		return Recorded{}, err
	}
	streaming, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(lastLinesWait, stop) })()
	response, err := c.send(streaming, http.MethodPost, recordPath, nil)
	if err != nil {
		return Recorded{}, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return Recorded{}, decode(response, new(any))
	}
	begun()

	spans, err := copyLines(file, response.Body)
	if err == nil && ctx.Err() == nil {
		err = errors.New("the recording has ended early: the host has stopped, or the file was too slow for it")
	}
	if last, err := c.Status(context.WithoutCancel(ctx)); err == nil {
		status = last
	}
	if len(spans) > 0 {
		err = errors.Join(err, finish(file, spans, status.Measured))
	}
	return Recorded{Requests: len(spans), Measured: status.Measured}, err
}

// copyLines copies whole lines until the stream ends. Its error is the file's.
func copyLines(file io.Writer, stream io.Reader) (spans []span, err error) {
	lines := bufio.NewReader(stream)
	for offset := int64(0); ; {
		text, err := lines.ReadBytes('\n')
		var line struct{ Timestamp int64 }
		if err != nil || json.Unmarshal(text, &line) != nil {
			return spans, nil //nolint:nilerr // The caller knows whether it was meant to end.
		}
		if _, err := file.Write(text); err != nil {
			return spans, err
		}
		spans = append(spans, span{line.Timestamp, offset, int64(len(text))})
		offset += int64(len(text))
	}
}

// finish replaces the file by a sorted copy, whose last line has the measurements.
func finish(file *os.File, spans []span, measured trace.Measured) error {
	slices.SortStableFunc(spans, func(a, b span) int { return cmp.Compare(a.timestamp, b.timestamp) })
	sorted, err := os.CreateTemp(filepath.Dir(file.Name()), ".kvhost-record-")
	if err != nil {
		return fmt.Errorf("sorting the recording: %w", err)
	}
	defer os.Remove(sorted.Name())
	out := bufio.NewWriter(sorted)
	for i, s := range spans {
		text := io.NewSectionReader(file, s.offset, s.length)
		if i < len(spans)-1 {
			_, err = io.Copy(out, text)
		} else {
			last := trace.Line{Measured: &measured}
			err = errors.Join(json.NewDecoder(text).Decode(&last), json.NewEncoder(out).Encode(last))
		}
		if err != nil {
			break
		}
	}
	if err := errors.Join(err, out.Flush(), sorted.Sync(), sorted.Close()); err != nil {
		return fmt.Errorf("sorting the recording: %w", err)
	}
	return os.Rename(sorted.Name(), file.Name())
}
