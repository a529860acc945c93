package sshlink

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// An older ssh rejects the options RemoteCommand and StrictHostKeyChecking=accept-new.
const leastMajor, leastMinor = 7, 6

// UpgradeAdvice says what to do if ClientVersion fails.
const UpgradeAdvice = "put OpenSSH 7.6 or later first on PATH, as by `module load openssh` or `conda install -c conda-forge openssh`"

var openSSHVersion = regexp.MustCompile(`OpenSSH_(\d+)\.(\d+)`)

// ClientVersion returns the version of the ssh on PATH, and an error if fedsub cannot use that one.
func ClientVersion(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	out, err := exec.CommandContext(ctx, "ssh", "-V").CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("rentals and other hosts need ssh: %w", err)
	}
	version, _, _ := strings.Cut(strings.TrimSpace(string(out)), ",")
	if tooOld(version) {
		return version, fmt.Errorf("ssh is %s, and rentals and other hosts need OpenSSH %d.%d or later", version, leastMajor, leastMinor)
	}
	return version, nil
}

// tooOld lets a client pass that does not call itself OpenSSH, such as a site's wrapper.
func tooOld(version string) bool {
	match := openSSHVersion.FindStringSubmatch(version)
	if match == nil {
		return false
	}
	major, _ := strconv.Atoi(match[1])
	minor, _ := strconv.Atoi(match[2])
	return major < leastMajor || major == leastMajor && minor < leastMinor
}
