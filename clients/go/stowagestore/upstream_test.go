package stowagestore_test

// Upstream's storage suite, on both backends.

import (
	"context"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	suite "k8s.io/apiserver/pkg/storage/testing"
	"k8s.io/apiserver/pkg/storage/value/encrypt/identity"

	"stowage.dev/go/internal/upstream"
)

type upstreamTest func(context.Context, *testing.T, *subject)

// plain is for a test that takes only a store, whichever interface it names.
func plain[Store any](run func(context.Context, *testing.T, Store)) upstreamTest {
	return func(ctx context.Context, t *testing.T, s *subject) { run(ctx, t, any(s).(Store)) }
}

// The hooks that count etcd's calls are nil: those calls are made in another process.
var upstreamTests = map[string]upstreamTest{
	"RunTestCreateWithTTL":                              plain(suite.RunTestCreateWithTTL),
	"RunTestCreateWithKeyExist":                         plain(suite.RunTestCreateWithKeyExist),
	"RunTestGet":                                        plain(suite.RunTestGet),
	"RunTestUnconditionalDelete":                        plain(suite.RunTestUnconditionalDelete),
	"RunTestConditionalDelete":                          plain(suite.RunTestConditionalDelete),
	"RunTestDeleteWithSuggestion":                       plain(suite.RunTestDeleteWithSuggestion),
	"RunTestDeleteWithSuggestionAndConflict":            plain(suite.RunTestDeleteWithSuggestionAndConflict),
	"RunTestDeleteWithConflict":                         plain(suite.RunTestDeleteWithConflict),
	"RunTestDeleteWithSuggestionOfDeletedObject":        plain(suite.RunTestDeleteWithSuggestionOfDeletedObject),
	"RunTestValidateDeletionWithSuggestion":             plain(suite.RunTestValidateDeletionWithSuggestion),
	"RunTestValidateDeletionWithOnlySuggestionValid":    plain(suite.RunTestValidateDeletionWithOnlySuggestionValid),
	"RunTestPreconditionalDeleteWithSuggestion":         plain(suite.RunTestPreconditionalDeleteWithSuggestion),
	"RunTestPreconditionalDeleteWithOnlySuggestionPass": plain(suite.RunTestPreconditionalDeleteWithOnlySuggestionPass),
	"RunTestGetListRecursivePrefix":                     plain(suite.RunTestGetListRecursivePrefix),
	"RunTestListResourceVersionMatch":                   plain(suite.RunTestListResourceVersionMatch),
	"RunTestGuaranteedUpdateWithTTL":                    plain(suite.RunTestGuaranteedUpdateWithTTL),
	"RunTestGuaranteedUpdateChecksStoredData":           plain(suite.RunTestGuaranteedUpdateChecksStoredData),
	"RunTestGuaranteedUpdateWithConflict":               plain(suite.RunTestGuaranteedUpdateWithConflict),
	"RunTestGuaranteedUpdateWithSuggestionAndConflict":  plain(suite.RunTestGuaranteedUpdateWithSuggestionAndConflict),
	"RunTestTransformationFailure":                      plain(suite.RunTestTransformationFailure),
	"RunTestListPaging":                                 plain(suite.RunTestListPaging),
	"RunTestNamespaceScopedList":                        plain(suite.RunTestNamespaceScopedList),
	"RunTestWatch":                                      plain(suite.RunTestWatch),
	"RunTestDeleteTriggerWatch":                         plain(suite.RunTestDeleteTriggerWatch),
	"RunTestWatchFromNonZero":                           plain(suite.RunTestWatchFromNonZero),
	"RunTestDelayedWatchDelivery":                       plain(suite.RunTestDelayedWatchDelivery),
	"RunTestWatchError":                                 plain(suite.RunTestWatchError),
	"RunTestWatchWithUnsafeDelete":                      plain(suite.RunTestWatchWithUnsafeDelete),
	"RunTestWatchContextCancel":                         plain(suite.RunTestWatchContextCancel),
	"RunTestWatcherTimeout":                             plain(suite.RunTestWatcherTimeout),
	"RunTestWatchDeleteEventObjectHaveLatestRV":         plain(suite.RunTestWatchDeleteEventObjectHaveLatestRV),
	"RunTestWatchInitializationSignal":                  plain(suite.RunTestWatchInitializationSignal),
	"RunTestClusterScopedWatch":                         plain(suite.RunTestClusterScopedWatch),
	"RunTestNamespaceScopedWatch":                       plain(suite.RunTestNamespaceScopedWatch),
	"RunSendInitialEventsBackwardCompatibility":         plain(suite.RunSendInitialEventsBackwardCompatibility),
	"RunWatchSemantics":                                 plain(suite.RunWatchSemantics),
	"RunWatchSemanticInitialEventsExtended":             plain(suite.RunWatchSemanticInitialEventsExtended),
	"RunWatchListMatchSingle":                           plain(suite.RunWatchListMatchSingle),
	"RunWatchErrorIsBlockingFurtherEvents":              plain(suite.RunWatchErrorIsBlockingFurtherEvents),

	"RunTestCreate": func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestCreate(ctx, t, s, s.checkStored)
	},
	"RunTestList": func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestList(ctx, t, s, s.compact, false, nil)
	},
	"RunTestConsistentList": func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestConsistentList(ctx, t, s, s.increaseRV, true, true, true)
	},
	"RunTestGetListNonRecursive": func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestGetListNonRecursive(ctx, t, s.increaseRV, s)
	},
	"RunTestListContinuation": func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestListContinuation(ctx, t, s, nil)
	},
	"RunTestListPaginationRareObject": func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestListPaginationRareObject(ctx, t, s, nil)
	},
	"RunTestListContinuationWithFilter": func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestListContinuationWithFilter(ctx, t, s, nil)
	},
	"RunTestListInconsistentContinuation": func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestListInconsistentContinuation(ctx, t, s, s.compact)
	},
	"RunTestGuaranteedUpdate": func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestGuaranteedUpdate(ctx, t, s, s.checkStored)
	},
	"RunTestStats": func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestStats(ctx, t, s, jsonCodec, identity.NewEncryptCheckTransformer(), true)
	},
	"RunTestCompactRevision": func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestCompactRevision(ctx, t, s, s.increaseRV, s.compact)
	},
	"RunTestWatchFromZero": func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestWatchFromZero(ctx, t, s, s.compact)
	},
	"RunOptionalTestProgressNotify": func(ctx context.Context, t *testing.T, s *subject) {
		s.client.BookmarkInterval = time.Second
		suite.RunOptionalTestProgressNotify(ctx, t, s, s.increaseRV)
	},
	"RunTestWatchDispatchBookmarkEvents": func(ctx context.Context, t *testing.T, s *subject) {
		s.client.BookmarkInterval = time.Second
		suite.RunTestWatchDispatchBookmarkEvents(ctx, t, s, true)
	},
	"RunTestOptionalWatchBookmarksWithCorrectResourceVersion": func(ctx context.Context, t *testing.T, s *subject) {
		s.client.BookmarkInterval = time.Second
		suite.RunTestOptionalWatchBookmarksWithCorrectResourceVersion(ctx, t, upstream.Unhurried{Interface: s})
	},
}

// BenchmarkUpstream runs these.
var upstreamBenchmarks = []string{"RunBenchmarkStoreList", "RunBenchmarkStoreListCreate", "RunBenchmarkStoreStats"}

// These set a feature gate, which is global, or have only seconds before a TTL or a deadline passes.
var runAlone = []string{
	"RunTestGet", "RunTestOptionalWatchBookmarksWithCorrectResourceVersion",
	"RunWatchListMatchSingle", "RunWatchSemanticInitialEventsExtended", "RunWatchSemantics",
}

func TestUpstream(t *testing.T) {
	for name, run := range upstreamTests {
		for _, backend := range []string{"etcd", "embedded"} {
			t.Run(name+"/"+backend, func(t *testing.T) {
				if !slices.Contains(runAlone, name) {
					t.Parallel()
				}
				run(t.Context(), t, newSubject(t, backend))
			})
		}
	}
}

// This test of upstream's expects other versions of a store that has no cache.
func TestUpstreamConsistentListWithoutWatchCache(t *testing.T) {
	t.Parallel()
	for _, backend := range []string{"etcd", "embedded"} {
		t.Run(backend, func(t *testing.T) {
			s := newSubject(t, backend, "--watch-cache=false")
			suite.RunTestConsistentList(t.Context(), t, s, s.increaseRV, false, true, false)
		})
	}
}

func TestEveryUpstreamFunctionIsRun(t *testing.T) {
	t.Parallel()
	require.ElementsMatch(t, upstream.Functions(t), append(slices.Collect(maps.Keys(upstreamTests)), upstreamBenchmarks...))
}
