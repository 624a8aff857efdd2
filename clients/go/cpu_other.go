//go:build !unix

package halfhalt

import "time"

// CPU use is not reported on these systems.
func cpuTime() time.Duration { return 0 }
