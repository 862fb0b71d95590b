package ui

import (
	"fmt"
	"time"
)

// Ago says roughly how long ago a moment was: "2 days ago".
func Ago(moment time.Time) string {
	age, unit, name := max(time.Since(moment), 0), time.Second, "second"
	switch {
	case age >= 24*time.Hour:
		unit, name = 24*time.Hour, "day"
	case age >= time.Hour:
		unit, name = time.Hour, "hour"
	case age >= time.Minute:
		unit, name = time.Minute, "minute"
	}
	if age/unit != 1 {
		name += "s"
	}
	return fmt.Sprintf("%d %s ago", age/unit, name)
}
