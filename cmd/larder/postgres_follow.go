package main

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/postgres/pgfollow"
	"github.com/larder-cache/larder/larderpg"
)

func newPostgresFollowCommand(s *settings) *cobra.Command {
	var config larderpg.Config
	cmd := &cobra.Command{
		Use:   "follow",
		Short: "Stream the WAL for applications whose role may not, until stopped",
		Long: `Stream the WAL and publish what changes, until SIGTERM or SIGINT.

It is needed only if the application's role lacks REPLICATION. Run two, so that one
takes over from the other with nothing reloaded. Give it the application's
namespace, LARDER_ID_SECRET and REDIS_URL; or no REDIS_URL, if that has no Redis.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := untilSignal(cmd.Context())
			defer stop()
			log := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
			if err := s.checkReplication(ctx); err != nil {
				return err
			}
			clientConfig, err := s.config()
			if err != nil {
				return err
			}
			clientConfig.Logger = log
			client, err := larder.Open(s.redisURL(), clientConfig)
			if err != nil {
				return err
			}
			defer closeClient(client)
			tracker, err := larderpg.Open(ctx, client, s.databaseURL(), config)
			if err != nil {
				return err
			}
			log.Info("larder: following", "namespace", clientConfig.Namespace, "redis", s.redisURL() != "")
			<-ctx.Done()

			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
			defer cancel()
			return tracker.Close(ctx)
		},
	}
	cmd.Flags().StringVar(&config.Name, "name", "", "the application's larderpg.Config.Name (default: the database's `NAME`)")
	cmd.Flags().DurationVar(&config.CommitLag, "commit-lag", time.Second, "the application's larderpg.Config.CommitLag")
	return cmd
}

// checkReplication refuses a role that would only wait for another to stream.
func (s *settings) checkReplication(ctx context.Context) error {
	pool, err := s.openPool(ctx)
	if err != nil {
		return err
	}
	defer pool.Close()
	if refusal, _ := pgfollow.TryReplication(ctx, pool.Config().ConnConfig); refusal != nil { // an outage is waited out
		return fmt.Errorf("%w\nthe role needs to log in and replicate: ALTER ROLE … REPLICATION", refusal)
	}
	return nil
}
