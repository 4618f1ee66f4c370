package guard_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestTheExampleRunsOutsideTheCheckout(t *testing.T) {
	s, repository := start(t), t.TempDir()
	run := func(directory string, words ...string) string {
		command := exec.Command(words[0], words[1:]...)
		command.Dir = directory
		command.Env = append(command.Environ(), "GOPRIVATE=git.example", "GIT_ALLOW_PROTOCOL=file:https", "GIT_CONFIG_COUNT=1",
			"GIT_CONFIG_KEY_0=url.file://"+repository+".insteadOf", "GIT_CONFIG_VALUE_0=https://git.example/guard")
		output, err := command.CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %v\n%s", words, err, output)
		}
		return strings.TrimSpace(string(output))
	}
	copied := filepath.Join(repository, "clients", "go")
	s.expect(os.MkdirAll(copied, 0o755), nil)
	run(".", "sh", "-c", `cp go.mod go.sum *.go "$0"`, copied)
	run(repository, "git", "init", "--quiet")
	run(repository, "git", "add", ".")
	run(repository, "git", "-c", "user.name=test", "-c", "user.email=test@git.example", "commit", "--quiet", "--message", "test")

	for _, source := range []string{copied, "git.example/guard.git/clients/go@" + run(repository, "git", "rev-parse", "HEAD")} {
		application := t.TempDir()
		run(".", "cp", "example/main.go", "go.sum", application)
		run(application, "go", "mod", "init", "application")
		run(application, "go", "mod", "edit", "-require=redis-guard.example/guard@v0.0.0", "-replace=redis-guard.example/guard="+source)
		// With -race it reuses what was compiled for these tests.
		output := run(application, "go", "run", "-race", "-mod=mod", ".", "unix://"+s.socket)
		if !strings.HasSuffix(output, "{ID:7 Name:Lamp} for 1000 callers, from 1 query") {
			t.Errorf("installed from %s, the example printed:\n%s", source, output)
		}
	}
}
