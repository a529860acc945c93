package main

import (
	"cmp"
	"errors"
	"fmt"
	"syscall"

	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/show/serve"
)

var _ = register(&cli.Command{
	Name: "serve", Category: categoryLook, Usage: "Show all runs live in a browser, and to Prometheus",
	Description: `It listens on 127.0.0.1 only, changes nothing, and drives no run. It prints a link that signs in
one browser. Programs send the content of the token file as a bearer token, for /metrics
and for /discovery, which lists the endpoints that workers on Slurm or this machine announce.

Examples:
  fedsub serve
  fedsub serve --port 9500 --token-file ~/prometheus/fedsub.token`,
	Flags: []cli.Flag{
		&cli.IntFlag{Name: "port", Value: 9477, Usage: "the `PORT`; 0 takes any free one, as happens when the default is in use"},
		&cli.StringFlag{Name: "token-file", TakesFile: true, DefaultText: "serve.token in FEDSUB_HOME", Usage: "the private `FILE` with the token, made if it is missing"},
	},
	Before: noArguments,
	Action: serveRuns,
})

func serveRuns(c *cli.Context) error {
	port := c.Int("port")
	if port < 0 || port > 65535 {
		return usageError(c, "--port is from 0 to 65535, not %d", port)
	}
	a, err := openApp(c, true)
	if err != nil {
		return err
	}
	tokenFile := cmp.Or(c.String("token-file"), a.Home.Path("serve.token"))
	token, err := serve.ReadToken(tokenFile)
	if err != nil {
		return err
	}
	server, err := serve.Listen(a.Home, port, token)
	if errors.Is(err, syscall.EADDRINUSE) && !c.IsSet("port") {
		log.Infof("port %d is in use, so another is taken", port)
		server, err = serve.Listen(a.Home, 0, token)
	}
	if err != nil {
		return fmt.Errorf("%w; choose another --port", err)
	}
	log.Infof("serving at %s until Ctrl-C; the token is in %s", server.URL(), tokenFile)
	log.Infof("from another machine, first run `ssh -N -L %[1]d:127.0.0.1:%[1]d %[2]s`; then open this link, which works once:", server.Port(), a.Home.Self.Host)
	fmt.Fprintln(c.App.Writer, server.LoginURL())
	return server.Serve(c.Context)
}
