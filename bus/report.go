package bus

import (
	"strconv"
	"strings"

	"github.com/graftbox/graftbox/branded"
	"github.com/graftbox/graftbox/internal/record"
)

// refBytes is the usual length of an LSN and a job id in a report.
const refBytes = 1 + 15 + 1 + branded.Len

// Report is a worker's word that a job is done or dead.
type Report struct {
	Ref
	Dead bool
	// Attempts and Reason go with Dead.
	Attempts int
	Reason   string
}

// doneReport is the batch of reports that says that all of refs are done.
func doneReport(refs ...Ref) string {
	b := append(make([]byte, 0, 4+refBytes*len(refs)), "done"...)
	for _, ref := range refs {
		b = appendRef(b, ref)
	}
	return string(b)
}

// report is the batch of one report for a result that is Done or Dead.
func (r Result) report() string {
	if r.Outcome == Done {
		return doneReport(r.Ref)
	}
	return string(appendRef([]byte("dead"), r.Ref)) + " " + strconv.Itoa(r.Attempts) + " " + r.Reason
}

func appendRef(b []byte, ref Ref) []byte {
	b = strconv.AppendUint(append(b, ' '), uint64(ref.LSN), 10)
	return ref.Job.Append(append(b, ' '))
}

// appendReports decodes one batch, as far as it makes sense. An entry that was
// acknowledged with an unreadable report fails the audit and is delivered again.
func appendReports(reports []Report, batch string) []Report {
	verb, rest, _ := strings.Cut(batch, " ")
	for verb == "done" || verb == "dead" {
		ref, after, ok := cutRef(rest)
		if !ok {
			break
		}
		if verb == "dead" {
			attempts, reason, _ := strings.Cut(after, " ")
			return append(reports, Report{Ref: ref, Dead: true, Attempts: parseCount(attempts), Reason: reason})
		}
		reports, rest = append(reports, Report{Ref: ref}), after
	}
	return reports
}

func cutRef(text string) (ref Ref, rest string, ok bool) {
	lsnText, rest, _ := strings.Cut(text, " ")
	jobText, rest, _ := strings.Cut(rest, " ")
	lsn, err := strconv.ParseUint(lsnText, 10, 64)
	if err != nil || lsn < record.OutboxBase || LSN(lsn) > record.MaxIntentLSN {
		return Ref{}, "", false
	}
	job, err := branded.Parse(jobText)
	return Ref{LSN: LSN(lsn), Job: job}, rest, err == nil
}

// parseCount reads a count of attempts. Nonsense counts as none.
func parseCount(text string) int {
	n, err := strconv.ParseUint(text, 10, 30)
	if err != nil {
		return 0
	}
	return int(n)
}
