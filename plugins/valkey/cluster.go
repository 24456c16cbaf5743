package valkey

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

var errResharding = errors.New("the cluster is being resharded, so some chunks may remain; " +
	"purge again when that is over, or end one that was abandoned with valkey-cli --cluster fix")

// forEachServer visits the one server, or each primary of a cluster. It fails if a key
// may have moved meanwhile, since that could be to a server that has had its visit.
func (s *store) forEachServer(ctx context.Context, visit func(context.Context, *redis.Client) error) error {
	cluster, ok := s.client.(*redis.ClusterClient)
	if !ok {
		return visit(ctx, s.client.(*redis.Client))
	}
	before, errBefore := settledOwners(ctx, cluster)
	if err := cluster.ForEachMaster(ctx, visit); err != nil {
		return err
	}
	if errBefore != nil {
		return errBefore
	}
	after, err := settledOwners(ctx, cluster)
	if err == nil && !slices.Equal(before, after) {
		return errResharding
	}
	return err
}

// settledOwners returns which primary has which slots, if they all agree and none is moving one.
func settledOwners(ctx context.Context, cluster *redis.ClusterClient) ([]string, error) {
	var mu sync.Mutex
	var views [][]string
	err := cluster.ForEachMaster(ctx, func(ctx context.Context, server *redis.Client) error {
		nodes, err := server.ClusterNodes(ctx).Result()
		mu.Lock()
		defer mu.Unlock()
		views = append(views, slotOwners(nodes))
		return classify(err)
	})
	if err != nil || len(views) == 0 {
		return nil, err
	}
	for _, view := range views {
		// A slot on its way is written [SLOT->-ID] or [SLOT-<-ID].
		moving := slices.ContainsFunc(view, func(owner string) bool { return strings.Contains(owner, "[") })
		if moving || len(view) > len(views) || !slices.Equal(view, views[0]) {
			return nil, errResharding
		}
	}
	return views[0], nil
}

// slotOwners returns the id and the slots of each node that has any, from the reply to CLUSTER NODES.
func slotOwners(nodes string) (owners []string) {
	const firstSlot = 8
	for line := range strings.Lines(nodes) {
		if fields := strings.Fields(line); len(fields) > firstSlot {
			owners = append(owners, fields[0]+" "+strings.Join(fields[firstSlot:], " "))
		}
	}
	slices.Sort(owners)
	return owners
}
