package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/manage/doctor"
	"github.com/fedsub/fedsub/internal/remote/desk"
	"github.com/fedsub/fedsub/internal/remote/runner"
	"github.com/fedsub/fedsub/internal/remote/transport"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/worker/gpu"
)

var _ = register(&cli.Command{
	Name: "join", Category: categorySetUp, Usage: "Offer this machine as a worker, by dialling out to the login node", ArgsUsage: "USER@LOGIN",
	Description: `Run this on a machine that the login node cannot reach. It takes work from your runs
that have "backend: ssh" or a burst section, and reconnects by itself. It opens no port:
your own SSH access is all that it uses.

Examples:
  fedsub join me@login.example.org --test
  fedsub join me@login.example.org --slots 2 --env DATA=/mnt/data`,
	Flags: []cli.Flag{
		&cli.StringFlag{Name: "name", Usage: "the `NAME` to go by", DefaultText: "the host name"},
		&cli.IntFlag{Name: "slots", Usage: "the `NUMBER` of workers to take at once", DefaultText: "one for each GPU, or 1"},
		&cli.StringSliceFlag{Name: "env", KeepSpace: true, Usage: "a variable for commands on this machine, as `NAME=VALUE`; may be repeated"},
		&cli.BoolFlag{Name: "shared", Usage: "this machine sees the project's files at the same paths, so sync nothing"},
		&cli.BoolFlag{Name: "test", Usage: "run one small round here, report what is missing, and exit"},
		&cli.StringFlag{Name: "fedsub", Usage: "the `PATH` of fedsub on the login node, if SSH sessions there do not find it"},
		&cli.StringFlag{Name: "home", Usage: "the login node's FEDSUB_HOME `FOLDER`, if SSH sessions there do not set it"},
		&cli.StringSliceFlag{Name: "ssh-option", KeepSpace: true, Usage: "an `ARGUMENT` for ssh, such as -Jgateway; may be repeated"},
	},
	Action: join,
})

var assignment = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*=`)

func join(c *cli.Context) error {
	if c.NArg() != 1 || strings.HasPrefix(c.Args().First(), "-") {
		return usageError(c, "name the login node, as you would for ssh")
	}
	config, err := unlessInterrupted(c.Context, func() (spec.Config, error) {
		config, _, err := spec.LoadConfig(os.Getenv)
		return config, err
	})
	if err != nil {
		return err
	}
	offer := &runner.Offer{Name: c.String("name"), Slots: c.Int("slots"), Shared: c.Bool("shared"), Env: c.StringSlice("env")}
	for _, entry := range offer.Env {
		if !assignment.MatchString(entry) {
			return usageError(c, "--env takes NAME=VALUE, not %q", entry)
		}
	}
	if offer.Name == "" {
		host, _ := os.Hostname()
		offer.Name, _, _ = strings.Cut(host, ".")
	}
	if !c.IsSet("slots") {
		cards, _ := gpu.List(c.Context, nil)
		offer.Slots = max(len(cards), 1)
	} else if offer.Slots < 1 {
		return usageError(c, "--slots must be at least 1")
	}
	offer.Identity, err = runner.Identity(farRoot())
	if err != nil {
		return err
	}
	outliveHangUp()
	return runner.Join{
		Server:  &runner.Server{Root: farRoot(), Offer: offer},
		Login:   transport.Target{Destination: c.Args().First(), Options: append(c.StringSlice("ssh-option"), config.SSHOptions...)},
		Program: c.String("fedsub"), Home: c.String("home"), Test: c.Bool("test"), Remarks: c.App.ErrWriter, Log: log,
	}.Run(c.Context)
}

// desk is what join runs on the login node. Other versions call it, so its flags are a promise.
var _ = register(&cli.Command{
	Name: "desk", Hidden: true, Flags: []cli.Flag{&cli.BoolFlag{Name: "test"}},
	Action: func(c *cli.Context) error {
		outliveHangUp()
		a, err := openApp(c, true)
		if err != nil {
			return err
		}
		fmt.Print("\n" + runner.DeskGreeting + "\n")
		conn := transport.NewConn(os.Stdin, os.Stdout)
		ctx, leave := context.WithCancel(c.Context)
		defer leave()
		var verdict error
		if c.Bool("test") {
			verdict = errors.New("the connection ended before the trial round did")
		}
		err = a.Desk(ctx, conn, func(name string) {
			log.Infof("%s has joined %s", name, a.Home.Self.Host)
			if c.Bool("test") {
				trial, cancel := context.WithTimeout(ctx, 5*time.Minute)
				defer cancel()
				verdict = doctor.Print(c.App.ErrWriter, doctor.Trial(trial, a, name))
				leave()
			}
		})
		if errors.Is(err, desk.ErrRefused) {
			return exitError{exitUsage, err.Error()}
		}
		return errors.Join(err, verdict)
	},
})
