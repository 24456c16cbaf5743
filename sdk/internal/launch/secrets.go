package launch

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/kvhost/kvhost/sdk/internal/lastlines"
	"github.com/kvhost/kvhost/sdk/internal/pb"
)

const (
	masked = "(secret)"
	// shortestMasked keeps a value such as "1" from blotting out the log.
	shortestMasked = 4
	// shortestTelltale is the length from which a match is taken for a leak and not for chance.
	shortestTelltale = 8
)

// Secrets masks the values of a plugin's secret options in what it says. It finds
// them as they are, quoted, escaped for a URL or in base64, but not otherwise encoded.
type Secrets struct {
	mu sync.Mutex
	// spellings are sorted longest first, since one may hold another.
	spellings []spelling
	leak      *Leak
}

type spelling struct {
	text, option string
	telltale     bool
}

// Leak is a plugin's text that held a secret.
type Leak struct {
	Option string
	// Text is masked.
	Text string
}

// Learn takes the values of the options that description calls secret. Call it
// before the plugin gets them.
func (s *Secrets) Learn(description *pb.Description, options map[string]any) {
	// Secrets are looked for in what the plugin gets, whatever Go types held it.
	text, _ := json.Marshal(options) // If this fails, the plugin gets nothing.
	decoder := json.NewDecoder(strings.NewReader(string(text)))
	decoder.UseNumber()
	var tree any
	_ = decoder.Decode(&tree)

	s.mu.Lock()
	defer s.mu.Unlock()
	var public []string
	walk("", tree, func(path, value string) {
		i := slices.IndexFunc(description.GetOptions(), func(o *pb.Option) bool {
			return o.Secret && strings.HasPrefix(strings.ToLower(path)+".", strings.ToLower(o.Name)+".")
		})
		if i < 0 {
			public = append(public, value)
			return
		}
		// A list or a map is secret as a whole if any part of it is, so its parts prove nothing.
		name := description.Options[i].Name
		for _, text := range spell(value) {
			s.spellings = append(s.spellings, spelling{text, name, strings.EqualFold(name, path) && len(text) >= shortestTelltale})
		}
	})
	for i, known := range s.spellings {
		if slices.ContainsFunc(public, func(value string) bool { return strings.Contains(value, known.text) }) {
			s.spellings[i].telltale = false
		}
	}
	slices.SortFunc(s.spellings, func(a, b spelling) int { return len(b.text) - len(a.text) })
}

// walk visits each text and number in a JSON value, with its dotted path.
func walk(path string, value any, visit func(path, value string)) {
	switch value := value.(type) {
	case map[string]any:
		for key, inner := range value {
			walk(strings.TrimPrefix(path+"."+key, "."), inner, visit)
		}
	case []any:
		for _, inner := range value {
			walk(path+".", inner, visit)
		}
	case string, json.Number:
		visit(path, fmt.Sprint(value))
	}
}

// spell returns the ways in which a secret may be written. Its lines count one
// by one, as the log is read, and so does the password of a URL.
func spell(secret string) []string {
	parts := strings.Split(secret, "\n")
	if address, err := url.Parse(secret); err == nil {
		password, _ := address.User.Password()
		parts = append(parts, password)
	}
	var spellings []string
	for _, part := range parts {
		part = strings.TrimSpace(part)
		if len(part) < shortestMasked {
			continue
		}
		asJSON, _ := json.Marshal(part)
		for _, quoted := range []string{string(asJSON), strconv.Quote(part), strconv.QuoteToASCII(part)} {
			spellings = append(spellings, quoted[1:len(quoted)-1])
		}
		spellings = append(spellings, part, url.QueryEscape(part))
		if len(part) >= shortestTelltale {
			spellings = append(spellings, inBase64(part)...)
		}
	}
	slices.Sort(spellings)
	return slices.Compact(spellings)
}

// inBase64 returns what a secret becomes inside a longer text, as in HTTP's basic
// authentication. That depends on its offset within a group of three bytes. The
// characters at each end are left out, since they also hold bits of its neighbours.
func inBase64(secret string) []string {
	var spellings []string
	for offset := range 3 {
		encoded := base64.RawStdEncoding.EncodeToString(append(make([]byte, offset), secret...))
		first := (offset*8 + 5) / 6
		end := (offset + len(secret)) * 8 / 6
		spellings = append(spellings, encoded[first:end])
	}
	return spellings
}

// Mask returns text without the secrets.
func (s *Secrets) Mask(text string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var leaked string
	for _, known := range s.spellings {
		if !strings.Contains(text, known.text) {
			continue
		}
		text = strings.ReplaceAll(text, known.text, masked)
		if known.telltale {
			leaked = known.option
		}
	}
	if leaked != "" && s.leak == nil {
		s.leak = &Leak{Option: leaked, Text: lastlines.Shorten(text)}
	}
	return text
}

// MaskError masks an error's message in place. The error may be nil.
func (s *Secrets) MaskError(e *pb.Error) {
	if e != nil {
		e.Message = s.Mask(e.Message)
	}
}

// MaskReply masks a reply's error, reasons and health in place.
func (s *Secrets) MaskReply(reply *pb.Reply) {
	s.MaskError(reply.Error)
	for i, reason := range reply.Reasons {
		reply.Reasons[i] = s.Mask(reason)
	}
	for _, health := range reply.Health {
		s.MaskError(health.LastError)
	}
}

// Leak returns the first text that surely held a secret, or nil.
func (s *Secrets) Leak() *Leak {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.leak
}
