// Package clientgo calls the server in $KUBECONFIG with client-go, as it comes. test_frontends.py runs it.
package clientgo

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset"
	"k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/yaml"
)

// must gives a value whose error ends the test.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func config() *rest.Config {
	return must(clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG")))
}

// connect gives a client, and a namespace of the test's own.
func connect(t *testing.T) (*kubernetes.Clientset, string) {
	t.Parallel()
	client := kubernetes.NewForConfigOrDie(config())
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}
	return client, must(client.CoreV1().Namespaces().Create(t.Context(), namespace, metav1.CreateOptions{})).Name
}

func next[T any](t *testing.T, from <-chan T) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(time.Minute):
		t.Fatal("nothing came")
		panic("unreachable")
	}
}

func configMap(name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{"k": "v"}}
}

func TestEveryVerb(t *testing.T) {
	client, namespace := connect(t)
	ctx, maps := t.Context(), client.CoreV1().ConfigMaps(namespace)
	created := must(maps.Create(ctx, configMap("a"), metav1.CreateOptions{}))
	require.Equal(t, created, must(maps.Get(ctx, "a", metav1.GetOptions{})))
	_, err := maps.Create(ctx, configMap("No Name"), metav1.CreateOptions{})
	cause, _ := errors.StatusCause(err, metav1.CauseTypeFieldValueInvalid)
	require.Equal(t, "metadata.name", cause.Field, err)

	must(maps.Patch(ctx, "a", types.StrategicMergePatchType, []byte(`{"data":{"l":"w"}}`), metav1.PatchOptions{}))
	_, err = maps.Update(ctx, created, metav1.UpdateOptions{})
	require.True(t, errors.IsConflict(err), err)
	require.Equal(t, created.Data, must(maps.Update(ctx, configMap("a"), metav1.UpdateOptions{})).Data)
	must(maps.Apply(ctx, applycorev1.ConfigMap("b", namespace), metav1.ApplyOptions{FieldManager: "test"}))

	first := must(maps.List(ctx, metav1.ListOptions{Limit: 1}))
	require.Equal(t, ptr.To[int64](1), first.RemainingItemCount)
	require.Equal(t, "b", must(maps.List(ctx, metav1.ListOptions{Continue: first.Continue})).Items[0].Name)

	require.True(t, errors.IsConflict(maps.Delete(ctx, "a", *metav1.NewPreconditionDeleteOptions("other"))))
	require.NoError(t, maps.Delete(ctx, "a", metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}))
	require.NoError(t, maps.Delete(ctx, "a", metav1.DeleteOptions{}))
	require.True(t, errors.IsNotFound(maps.Delete(ctx, "a", metav1.DeleteOptions{})))
	require.NoError(t, maps.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	require.Empty(t, must(maps.List(ctx, metav1.ListOptions{})).Items)
}

func TestSubresources(t *testing.T) {
	client, namespace := connect(t)
	ctx, all := t.Context(), client.AppsV1().Deployments(namespace)
	web := must(all.Create(ctx, &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "web"}}, metav1.CreateOptions{}))
	web.Status.Replicas = 2
	must(all.UpdateStatus(ctx, web, metav1.UpdateOptions{}))
	scale := must(all.GetScale(ctx, "web", metav1.GetOptions{}))
	require.Equal(t, []int32{1, 2}, []int32{scale.Spec.Replicas, scale.Status.Replicas})
	scale.Spec.Replicas = 0
	must(all.UpdateScale(ctx, "web", scale, metav1.UpdateOptions{}))
	require.Equal(t, ptr.To[int32](0), must(all.Get(ctx, "web", metav1.GetOptions{})).Spec.Replicas)
}

func TestAnInformerSeesEveryChange(t *testing.T) {
	client, namespace := connect(t)
	ctx, maps, seen := t.Context(), client.CoreV1().ConfigMaps(namespace), make(chan string, 8)
	must(maps.Create(ctx, configMap("a"), metav1.CreateOptions{}))
	factory := informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithNamespace(namespace))
	must(factory.Core().V1().ConfigMaps().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(it any) { seen <- "added " + it.(*corev1.ConfigMap).Name },
		UpdateFunc: func(_, it any) { seen <- "changed to " + it.(*corev1.ConfigMap).Data["k"] },
		DeleteFunc: func(it any) { seen <- "deleted " + it.(*corev1.ConfigMap).Name },
	}))
	factory.Start(ctx.Done())
	require.Equal(t, "added a", next(t, seen))
	must(maps.Patch(ctx, "a", types.MergePatchType, []byte(`{"data":{"k":"w"}}`), metav1.PatchOptions{}))
	require.Equal(t, "changed to w", next(t, seen))
	require.NoError(t, maps.Delete(ctx, "a", metav1.DeleteOptions{}))
	require.Equal(t, "deleted a", next(t, seen))
}

func TestAWatchMarksTheEndOfItsInitialEvents(t *testing.T) {
	client, namespace := connect(t)
	maps := client.CoreV1().ConfigMaps(namespace)
	must(maps.Create(t.Context(), configMap("a"), metav1.CreateOptions{}))
	events := must(maps.Watch(t.Context(), metav1.ListOptions{
		SendInitialEvents: ptr.To(true), AllowWatchBookmarks: true, ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan,
	})).ResultChan()
	require.Equal(t, watch.Added, next(t, events).Type)
	require.Equal(t, "true", next(t, events).Object.(*corev1.ConfigMap).Annotations[metav1.InitialEventsAnnotationKey])
}

// uninterrupted is a lock whose renewal ends before its release begins. One that client-go has canceled may still commit,
// and the release then fails with a conflict, on any server.
type uninterrupted struct{ resourcelock.Interface }

func (lock uninterrupted) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return lock.Interface.Update(context.WithoutCancel(ctx), record)
}

func TestLeadershipPassesOn(t *testing.T) {
	client, namespace := connect(t)
	leaders := make(chan string, 2)
	campaign := func(name string) context.CancelFunc {
		ctx, resign := context.WithCancel(t.Context())
		lock := must(resourcelock.New(resourcelock.LeasesResourceLock, namespace, "leader", client.CoreV1(),
			client.CoordinationV1(), resourcelock.ResourceLockConfig{Identity: name}))
		go leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
			Lock: uninterrupted{lock}, ReleaseOnCancel: true, LeaseDuration: time.Hour, RenewDeadline: time.Minute, RetryPeriod: 200 * time.Millisecond,
			Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(context.Context) { leaders <- name }, OnStoppedLeading: func() {}},
		})
		return resign
	}
	resign := campaign("first")
	require.Equal(t, "first", next(t, leaders))
	defer campaign("second")()
	resign()
	require.Equal(t, "second", next(t, leaders))
}

func TestMetadataAndDiscovery(t *testing.T) {
	client, namespace := connect(t)
	ctx := t.Context()
	must(client.CoreV1().ConfigMaps(namespace).Create(ctx, configMap("a"), metav1.CreateOptions{}))
	maps := metadata.NewForConfigOrDie(config()).Resource(corev1.SchemeGroupVersion.WithResource("configmaps")).Namespace(namespace)
	patched := must(maps.Patch(ctx, "a", types.MergePatchType, []byte(`{"metadata":{"labels":{"a":"b"}}}`), metav1.PatchOptions{}))
	require.Equal(t, patched.ObjectMeta, must(maps.List(ctx, metav1.ListOptions{})).Items[0].ObjectMeta)

	for _, isPlain := range []bool{false, true} {
		client.UseLegacyDiscovery = isPlain
		var names []string
		for _, list := range must(client.ServerPreferredNamespacedResources()) {
			for _, resource := range list.APIResources {
				names = append(names, list.GroupVersion+" "+resource.Name)
			}
		}
		require.Subset(t, names, []string{"v1 secrets", "apps/v1 deployments", "resource.k8s.io/v1 resourceclaims"})
	}
}

const gears = `
metadata: {name: gears.example.com, labels: {a: b}}
spec:
  group: example.com
  scope: Cluster
  names: {plural: gears, singular: gear, kind: Gear, listKind: GearList, shortNames: [g], categories: [all]}
  conversion:
    strategy: Webhook
    webhook: {conversionReviewVersions: [v1], clientConfig: {service: {namespace: a, name: b, path: /c, port: 8443}}}
  versions:
    - name: v1
      served: true
      storage: true
      deprecated: true
      deprecationWarning: old
      subresources: {status: {}, scale: {specReplicasPath: .spec.teeth, statusReplicasPath: .status.teeth}}
      additionalPrinterColumns: [{name: Teeth, type: integer, priority: 1, jsonPath: .spec.teeth}]
      selectableFields: [{jsonPath: .spec.shape}]
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:
              type: object
              required: [teeth]
              x-kubernetes-validations: [{rule: self.teeth != 13, message: unlucky}]
              properties:
                teeth: {type: integer, minimum: 0, maximum: 99.5, exclusiveMaximum: true, default: 8}
                shape: {type: string, enum: [spur, worm], minLength: 0, nullable: true, description: "Its \"cut\"."}
                size: {x-kubernetes-int-or-string: true, anyOf: [{type: integer}, {type: string}]}
                marks: {type: object, additionalProperties: {type: string}}
                any: {type: object, additionalProperties: true}
                holes: {type: array, maxItems: 3, x-kubernetes-list-type: set, items: {type: number}}
`

// This client sends protobuf.
func TestACRDIsStoredAsItWasSent(t *testing.T) {
	var sent apiextensionsv1.CustomResourceDefinition
	require.NoError(t, yaml.UnmarshalStrict([]byte(gears), &sent))
	crds := apiextensions.NewForConfigOrDie(config()).ApiextensionsV1().CustomResourceDefinitions()
	created := must(crds.Create(t.Context(), &sent, metav1.CreateOptions{}))
	require.Equal(t, sent.Spec, created.Spec)
	require.Equal(t, sent.Labels, created.Labels)
	require.Equal(t, created, must(crds.Update(t.Context(), created, metav1.UpdateOptions{})))
	// A group that went a moment later would fail another test's discovery.
	require.NoError(t, crds.Delete(t.Context(), sent.Name, metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}))
}
