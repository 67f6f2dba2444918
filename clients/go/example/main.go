// Command example is an API server on k8s.io/apiserver that keeps its widgets in stowage.
//
// With --etcd-servers it uses upstream's own store and cacher on stowage's etcd listener, and otherwise the adapter.
// It runs without a cluster: it listens on loopback, and lets in only the kubeconfig that it writes.
package main

import (
	"context"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizerfactory"
	"k8s.io/apiserver/pkg/endpoints/openapi"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/options"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/util/compatibility"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"stowage.dev/go/stowagestore"
)

// backend says where the widgets go. etcdServers counts if it is set.
type backend struct{ etcdServers, stowage string }

func main() {
	var to backend
	flag.StringVar(&to.etcdServers, "etcd-servers", "", "the URLs of stowage's etcd listeners, with commas between them")
	flag.StringVar(&to.stowage, "stowage", "127.0.0.1:7379", "where the adapter finds stowage: host:port or unix:PATH")
	kubeconfig := flag.String("write-kubeconfig", "example.kubeconfig", "the file to write for kubectl")
	flag.Parse()
	if err := run(server.SetupSignalContext(), to, *kubeconfig); err != nil {
		fmt.Fprintln(os.Stderr, "example:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, to backend, kubeconfig string) error {
	scheme := newScheme()
	codecs := serializer.NewCodecFactory(scheme)
	config := server.NewConfig(codecs)
	config.EffectiveVersion = compatibility.DefaultBuildEffectiveVersion()
	config.OpenAPIConfig = server.DefaultOpenAPIConfig(openAPIDefinitions, openapi.NewDefinitionNamer(scheme))
	config.OpenAPIV3Config = server.DefaultOpenAPIV3Config(openAPIDefinitions, openapi.NewDefinitionNamer(scheme))
	if err := serveOnLoopback(config); err != nil {
		return err
	}
	etcd := options.NewEtcdOptions(storagebackend.NewDefaultConfig("/registry", codecs.LegacyCodec(groupVersion)))

	if to.etcdServers != "" {
		// Exactly what a server on etcd does.
		etcd.StorageConfig.Transport.ServerList = strings.Split(to.etcdServers, ",")
		if err := etcd.ApplyTo(config); err != nil {
			return err
		}
	} else {
		stowage, err := stowagestore.Dial(to.stowage)
		if err != nil {
			return err
		}
		defer stowage.Close()
		if err := stowage.ApplyTo(etcd, config); err != nil {
			return err
		}
	}

	widgets, err := newRegistry(scheme, config.RESTOptionsGetter)
	if err != nil {
		return err
	}
	api, err := config.Complete(nil).New("example", server.NewEmptyDelegate())
	if err != nil {
		return err
	}
	group := server.NewDefaultAPIGroupInfo(groupVersion.Group, scheme, metav1.ParameterCodec, codecs)
	group.VersionedResourcesStorageMap[groupVersion.Version] = map[string]rest.Storage{"widgets": widgets}
	if err := api.InstallAPIGroup(&group); err != nil {
		return err
	}
	if err := writeKubeconfig(api, kubeconfig); err != nil {
		return err
	}
	return api.PrepareRun().RunWithContext(ctx)
}

// serveOnLoopback stands in for the delegated authentication and authorization of an aggregated server.
func serveOnLoopback(config *server.Config) (err error) {
	serving := options.NewSecureServingOptions().WithLoopback()
	serving.BindAddress, serving.ServerCert.CertDirectory = net.IPv4(127, 0, 0, 1), ""
	if serving.Listener, err = net.Listen("tcp", "127.0.0.1:0"); err != nil {
		return err
	}
	if err := serving.MaybeDefaultWithSelfSignedCerts("localhost", nil, nil); err != nil {
		return err
	}
	// Config.Complete adds the loopback token, which is then the only way in.
	config.Authentication.Authenticator = authenticator.RequestFunc(func(*http.Request) (*authenticator.Response, bool, error) {
		return nil, false, nil
	})
	config.Authorization.Authorizer = authorizerfactory.NewPrivilegedGroups(user.SystemPrivilegedGroup)
	config.ExternalAddress = serving.Listener.Addr().String()
	return serving.ApplyTo(&config.SecureServing, &config.LoopbackClientConfig)
}

func writeKubeconfig(api *server.GenericAPIServer, path string) error {
	loopback := api.LoopbackClientConfig
	file := clientcmdapi.NewConfig()
	file.Clusters["example"] = &clientcmdapi.Cluster{
		Server: loopback.Host, CertificateAuthorityData: loopback.CAData, TLSServerName: loopback.ServerName,
	}
	file.AuthInfos["example"] = &clientcmdapi.AuthInfo{Token: loopback.BearerToken}
	file.Contexts["example"] = &clientcmdapi.Context{Cluster: "example", AuthInfo: "example"}
	file.CurrentContext = "example"
	return clientcmd.WriteToFile(*file, path)
}
