// Package etcdapi runs Kubernetes' storage suite on Kubernetes' own etcd3 store and cacher, with stowage as their etcd.
package etcdapi

import (
	"context"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apiserver/pkg/features"
	"k8s.io/apiserver/pkg/storage"
	suite "k8s.io/apiserver/pkg/storage/testing"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	featuregatetesting "k8s.io/component-base/featuregate/testing"

	"stowage.dev/go/internal/upstream"
)

type upstreamTest func(context.Context, *testing.T, *subject)

// plain is for a test that takes only a store, whichever interface it names.
func plain[Store any](run func(context.Context, *testing.T, Store)) upstreamTest {
	return func(ctx context.Context, t *testing.T, s *subject) { run(ctx, t, any(s).(Store)) }
}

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
	"RunTestWatchContextCancel":                         plain(suite.RunTestWatchContextCancel),
	"RunTestWatcherTimeout":                             plain(suite.RunTestWatcherTimeout),
	"RunTestWatchDeleteEventObjectHaveLatestRV":         plain(suite.RunTestWatchDeleteEventObjectHaveLatestRV),
	"RunTestWatchInitializationSignal":                  plain(suite.RunTestWatchInitializationSignal),
	"RunTestClusterScopedWatch":                         plain(suite.RunTestClusterScopedWatch),
	"RunTestNamespaceScopedWatch":                       plain(suite.RunTestNamespaceScopedWatch),
	"RunSendInitialEventsBackwardCompatibility":         plain(suite.RunSendInitialEventsBackwardCompatibility),
	"RunWatchErrorIsBlockingFurtherEvents":              plain(suite.RunWatchErrorIsBlockingFurtherEvents),

	"RunTestCreate": func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestCreate(ctx, t, s, s.checkStored)
	},
	"RunTestGuaranteedUpdate": func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestGuaranteedUpdate(ctx, t, s, s.checkStored)
	},
	"RunTestList": func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestList(ctx, t, s, s.compact, s.cached, s.lists)
	},
	"RunTestConsistentList": func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestConsistentList(ctx, t, s, s.increaseRV, s.cached, true, s.cached)
	},
	"RunTestGetListNonRecursive": func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestGetListNonRecursive(ctx, t, s.increaseRV, s)
	},
	"RunTestListContinuation": func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestListContinuation(ctx, t, s, s.checkCalls)
	},
	"RunTestListPaginationRareObject": func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestListPaginationRareObject(ctx, t, s, s.checkCalls)
	},
	"RunTestListContinuationWithFilter": func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestListContinuationWithFilter(ctx, t, s, s.checkCalls)
	},
	"RunTestListInconsistentContinuation": func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestListInconsistentContinuation(ctx, t, s, s.compact)
	},
	"RunTestStats": func(ctx context.Context, t *testing.T, s *subject) {
		if !s.cached {
			s.SetKeysFunc(s.keys)
		}
		suite.RunTestStats(ctx, t, s, codec, s.usual, true)
	},
	"RunTestCompactRevision": func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestCompactRevision(ctx, t, s, s.increaseRV, s.compact)
	},
	"RunTestWatchFromZero": func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestWatchFromZero(ctx, t, s, s.compactEvents)
	},
	"RunOptionalTestProgressNotify": func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunOptionalTestProgressNotify(ctx, t, s, s.increaseRV)
	},
	"RunTestWatchDispatchBookmarkEvents": func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestWatchDispatchBookmarkEvents(ctx, t, s, s.cached)
	},
	"RunTestOptionalWatchBookmarksWithCorrectResourceVersion": func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestOptionalWatchBookmarksWithCorrectResourceVersion(ctx, t, lingering{upstream.Unhurried{Interface: s}})
	},
	"RunTestWatchWithUnsafeDelete": func(ctx context.Context, t *testing.T, s *subject) {
		featuregatetesting.SetFeatureGateDuringTest(t, utilfeature.DefaultFeatureGate, features.AllowUnsafeMalformedObjectDeletion, true)
		suite.RunTestWatchWithUnsafeDelete(ctx, t, s)
	},
	"RunWatchSemantics": func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunWatchSemantics(ctx, t, &delivered{Interface: settled{s}})
	},
	"RunWatchSemanticInitialEventsExtended": func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunWatchSemanticInitialEventsExtended(ctx, t, settled{s})
	},
	"RunWatchListMatchSingle": func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunWatchListMatchSingle(ctx, t, settled{s})
	},
}

const swapsTransformer = "it swaps the value transformer, which would break the cacher's own watch"

// What cannot apply, and why.
var (
	notTests = map[string]string{
		"RunBenchmarkStoreList":       "a benchmark",
		"RunBenchmarkStoreListCreate": "a benchmark",
		"RunBenchmarkStoreStats":      "a benchmark",
	}
	// These and the next have nothing to do with stowage: upstream leaves them out too.
	notOnStore = map[string]string{
		"RunTestOptionalWatchBookmarksWithCorrectResourceVersion": "only a cacher sends a bookmark before a deadline",
	}
	notOnCacher = map[string]string{
		"RunOptionalTestProgressNotify":           "a cacher does not pass on etcd's progress",
		"RunTestListInconsistentContinuation":     "it pages at version 0, where a cacher ignores the limit",
		"RunTestGuaranteedUpdate":                 swapsTransformer,
		"RunTestGuaranteedUpdateChecksStoredData": swapsTransformer,
		"RunTestListResourceVersionMatch":         swapsTransformer,
		"RunTestTransformationFailure":            swapsTransformer,
		"RunTestWatchError":                       swapsTransformer,
		"RunTestWatchWithUnsafeDelete":            swapsTransformer,
		"RunWatchErrorIsBlockingFurtherEvents":    swapsTransformer,
	}
	notOutsideDefaultCluster = map[string]string{
		"RunTestCompactRevision": "compact_rev_key tells only of the default cluster",
	}
)

func applies(name string, cached bool, l layout) bool {
	switch {
	case cached && notOnCacher[name] != "", !cached && notOnStore[name] != "":
		return false
	default:
		return !l.isOutsideDefaultCluster() || notOutsideDefaultCluster[name] == ""
	}
}

// These set a feature gate, which is global, or have only seconds before a TTL or a deadline passes.
var runAlone = []string{
	"RunTestGet", "RunTestOptionalWatchBookmarksWithCorrectResourceVersion", "RunTestWatchWithUnsafeDelete",
	"RunTestWatcherTimeout", "RunWatchListMatchSingle", "RunWatchSemanticInitialEventsExtended", "RunWatchSemantics",
}

func TestEtcd3Store(t *testing.T) { runSuite(t, false) }

func TestCacher(t *testing.T) { runSuite(t, true) }

func runSuite(t *testing.T, cached bool) {
	for name, run := range upstreamTests {
		for _, layout := range chosenLayouts() {
			if !applies(name, cached, layout) {
				continue
			}
			t.Run(name+"/"+string(layout), func(t *testing.T) {
				if !slices.Contains(runAlone, name) {
					t.Parallel()
				}
				run(t.Context(), t, subjectFor(t, name, cached, layout))
			})
		}
	}
}

func subjectFor(t *testing.T, test string, cached bool, l layout) *subject {
	storePrefix, key := prefix, storage.NamespaceKeyFunc
	var etcdFlags []string
	switch test {
	case "RunOptionalTestProgressNotify":
		etcdFlags = []string{"--watch-progress-notify-interval=1s"}
	case "RunTestClusterScopedWatch":
		key = storage.NoNamespaceKeyFunc
	case "RunTestGuaranteedUpdate":
		// It writes /non-existing, which directly below stowage's prefix would be a resource and not an object.
		storePrefix += "/pods"
	}
	s := newSubject(t, startSite(t, l, etcdFlags...), storePrefix)
	if cached && test == "RunWatchSemantics" {
		// It watches from version 1, and stowage's own records have taken the first revisions.
		s.store = fromFirstRevision{s.store}
	}
	if cached {
		s.startCacher(t, key)
	}
	return s
}

func TestEveryUpstreamFunctionIsRunOrListed(t *testing.T) {
	t.Parallel()
	known := slices.AppendSeq(slices.Collect(maps.Keys(upstreamTests)), maps.Keys(notTests))
	require.ElementsMatch(t, upstream.Functions(t), known)
	for _, excused := range []map[string]string{notOnStore, notOnCacher, notOutsideDefaultCluster} {
		require.Subset(t, known, slices.Collect(maps.Keys(excused)))
	}
	for name := range upstreamTests {
		require.True(t, applies(name, false, onEtcd) || applies(name, true, onEtcd), "%s runs nowhere", name)
	}
}
