package stowagestore

// Lists. A predicate is a closure, so it is applied here, to what stowage sends.

import (
	"context"
	"fmt"
	"io"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/storage"

	"stowage.dev/go/stowagev1"
)

// Pages double up to this size while the predicate leaves a limit unfilled.
const maxGrownPage = 10_000

// GetList implements storage.Interface.
func (s *Store) GetList(ctx context.Context, key string, opts storage.ListOptions, list runtime.Object) error {
	at, err := s.keys.extent(key, opts.Recursive)
	if err != nil {
		return err
	}
	request, err := s.listRequest(at, opts)
	if err != nil {
		return err
	}
	itemsPointer, err := meta.GetItemsPtr(list)
	if err != nil {
		return err
	}
	items, err := conversion.EnforcePtr(itemsPointer)
	if err != nil || items.Kind() != reflect.Slice {
		return fmt.Errorf("the items of %T are not a slice", list)
	}
	items.Set(reflect.MakeSlice(items.Type(), 0, 0))
	into := &listing{store: s, key: key, barren: at.barren, predicate: opts.Predicate, items: items}
	if untyped, ok := list.(*unstructured.UnstructuredList); ok {
		into.apiVersion = untyped.GetAPIVersion()
	}

	var last *stowagev1.ListResponse
	if request.Limit > 0 || at.name != "" {
		last, err = into.readPages(ctx, request)
	} else {
		last, err = into.readStream(ctx, request)
	}
	if err != nil {
		return err
	}
	version, err := versioner.ParseResourceVersion(last.GetResourceVersion())
	if err != nil {
		return err
	}
	if !opts.Predicate.Empty() {
		last.RemainingItemCount = nil
	}
	return versioner.UpdateList(list, version, last.ContinueToken, last.RemainingItemCount)
}

func (s *Store) listRequest(at extent, opts storage.ListOptions) (*stowagev1.ListRequest, error) {
	exact, _, err := storage.ValidateListOptions("/", versioner, opts)
	if err != nil {
		return nil, err
	}
	request := &stowagev1.ListRequest{
		Resource: s.resource, Namespace: at.namespace, Name: at.name,
		LabelSelector: s.labelSelector(opts.Predicate), SkipUnreadable: at.barren,
	}
	if at.name == "" {
		request.Limit, request.ContinueToken = max(opts.Predicate.Limit, 0), opts.Predicate.Continue
	}
	if request.ContinueToken == "" && opts.ResourceVersion != "" {
		request.ResourceVersion = opts.ResourceVersion
		request.ResourceVersionMatch = stowagev1.ResourceVersionMatch_RESOURCE_VERSION_MATCH_NOT_OLDER_THAN
		if exact > 0 {
			request.ResourceVersionMatch = stowagev1.ResourceVersionMatch_RESOURCE_VERSION_MATCH_EXACT
		}
	}
	return request, nil
}

// labelSelector is the part of a predicate that stowage may apply.
func (s *Store) labelSelector(predicate storage.SelectionPredicate) string {
	if !s.client.SelectLabelsInStowage || predicate.Label == nil {
		return ""
	}
	return predicate.Label.String()
}

// listing fills the items of one list.
type listing struct {
	store     *Store
	key       string
	barren    bool
	predicate storage.SelectionPredicate
	items     reflect.Value
	// Of an unstructured list, whose items the codec converts to it.
	apiVersion string
}

// readStream reads a collection of any size, and returns its last page.
func (l *listing) readStream(ctx context.Context, request *stowagev1.ListRequest) (*stowagev1.ListResponse, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := l.store.client.storage.StreamList(ctx, &stowagev1.StreamListRequest{List: request})
	if err != nil {
		return nil, listError(ctx, l.key, err)
	}
	last := &stowagev1.ListResponse{}
	for {
		response, err := stream.Recv()
		if err == io.EOF {
			return last, nil
		}
		if err != nil {
			return nil, listError(ctx, l.key, err)
		}
		last = response.Page
		if _, err := l.take(last.GetItems(), 0); err != nil {
			return nil, err
		}
	}
}

// readPages reads until the limit is filled, and returns the page that ends with the last item.
func (l *listing) readPages(ctx context.Context, request *stowagev1.ListRequest) (*stowagev1.ListResponse, error) {
	limit := request.Limit
	var previous *stowagev1.ListResponse
	for {
		before := l.items.Len()
		page, err := l.readPage(ctx, request, limit)
		if previous != nil && apierrors.IsResourceExpired(err) {
			// The error's token would skip the items so far. The caller meets it again at its next page.
			l.items.SetLen(before)
			return previous, nil
		}
		if err != nil {
			return nil, err
		}
		if page.ContinueToken == "" || int64(l.items.Len()) == limit {
			return page, nil
		}
		previous = page
		request.ContinueToken, request.ResourceVersion, request.ResourceVersionMatch = page.ContinueToken, "", 0
		if l.predicate.Empty() {
			request.Limit = limit - int64(l.items.Len())
		} else if request.Limit < maxGrownPage {
			request.Limit = min(2*request.Limit, maxGrownPage)
		}
	}
}

// readPage takes the items of one page, and returns the page that ends with the last one used.
func (l *listing) readPage(ctx context.Context, request *stowagev1.ListRequest, limit int64) (*stowagev1.ListResponse, error) {
	page, err := l.store.client.storage.List(ctx, request)
	if err != nil {
		return nil, listError(ctx, l.key, err)
	}
	used, err := l.take(page.Items, limit)
	if err != nil || used == len(page.Items) {
		return page, err
	}
	// Only stowage knows an item's key, so ask it for the token that ends the page there.
	// A first page is never cut, since it is no longer than the limit.
	request.Limit, request.View = int64(used), stowagev1.View_VIEW_METADATA
	for {
		if page, err = l.store.client.storage.List(ctx, request); err != nil {
			return nil, listError(ctx, l.key, err)
		}
		// A busy server may send fewer items than it did a moment ago.
		request.Limit, request.ContinueToken = request.Limit-int64(len(page.Items)), page.ContinueToken
		if request.Limit <= 0 || page.ContinueToken == "" {
			return page, nil
		}
	}
}

// take appends the documents that match until there are limit items, and says how many it used.
func (l *listing) take(documents []*stowagev1.Document, limit int64) (int, error) {
	if l.barren {
		return len(documents), nil
	}
	if l.predicate.Empty() {
		l.items.Grow(len(documents))
	}
	for used, document := range documents {
		if limit > 0 && int64(l.items.Len()) == limit {
			return used, nil
		}
		object, _, err := l.store.codec.Decode([]byte(document.GetJson()), nil, l.newItem())
		if err != nil {
			return 0, unreadableError(l.key, fmt.Errorf("%s: %w", describe(document), err))
		}
		if matches(l.predicate, object) {
			l.items.Set(reflect.Append(l.items, reflect.ValueOf(object).Elem()))
		}
	}
	return len(documents), nil
}

func (l *listing) newItem() runtime.Object {
	if l.apiVersion != "" {
		return &unstructured.Unstructured{Object: map[string]any{"apiVersion": l.apiVersion}}
	}
	return reflect.New(l.items.Type().Elem()).Interface().(runtime.Object)
}

// matches leaves out an object whose attributes cannot be had, as the etcd3 store does.
func matches(predicate storage.SelectionPredicate, object runtime.Object) bool {
	matched, err := predicate.Matches(object)
	return matched && err == nil
}
