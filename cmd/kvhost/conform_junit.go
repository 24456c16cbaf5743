package main

import (
	"encoding/xml"
	"fmt"
	"io"

	"github.com/kvhost/kvhost/sdk/conformance"
)

type junitSuite struct {
	XMLName    xml.Name        `xml:"testsuite"`
	Name       string          `xml:"name,attr"`
	Tests      int             `xml:"tests,attr"`
	Failures   int             `xml:"failures,attr"`
	Errors     int             `xml:"errors,attr"`
	Skipped    int             `xml:"skipped,attr"`
	Time       string          `xml:"time,attr"`
	Properties []junitProperty `xml:"properties>property"`
	Cases      []junitCase     `xml:"testcase"`
	Output     string          `xml:"system-out,omitempty"`
}

type junitProperty struct {
	Name  string `xml:"name,attr"`
	Value string `xml:"value,attr"`
}

type junitCase struct {
	Name    string        `xml:"name,attr"`
	Class   string        `xml:"classname,attr"`
	Time    string        `xml:"time,attr"`
	Failure *junitMessage `xml:"failure"`
	Skipped *junitMessage `xml:"skipped"`
	Output  string        `xml:"system-out,omitempty"`
}

type junitMessage struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

func writeJUnit(w io.Writer, report conformReport) error {
	counts := tally(report.Report)
	suite := junitSuite{
		Name: "kvhost conform " + report.Connector, Output: report.Stopped,
		Tests: len(report.Results), Failures: counts[conformance.Failed], Skipped: counts[conformance.Skipped],
		Properties: []junitProperty{{"seed", fmt.Sprint(report.Seed)}, {"namespace", report.Namespace}},
	}
	for _, fact := range report.Subject.Facts() {
		suite.Properties = append(suite.Properties, junitProperty{fact[0], fact[1]})
	}
	var seconds float64
	for _, result := range report.Results {
		c := junitCase{Name: result.Name, Class: report.Connector, Time: fmt.Sprintf("%.3f", result.Seconds)}
		switch failure := result.Failure; {
		case failure != nil:
			c.Failure = &junitMessage{fmt.Sprintf("%s: expected %s, got %s", failure.Rule, failure.Expected, failure.Got), failure.String()}
		case result.Status == conformance.Skipped:
			c.Skipped = &junitMessage{Message: result.Note}
		default:
			c.Output = result.Note
		}
		suite.Cases = append(suite.Cases, c)
		seconds += result.Seconds
	}
	suite.Time = fmt.Sprintf("%.3f", seconds)
	text, err := xml.MarshalIndent(suite, "", "  ")
	if err == nil {
		_, err = fmt.Fprintf(w, "%s%s\n", xml.Header, text)
	}
	return err
}
