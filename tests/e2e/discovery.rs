//! How a client learns what is served: the catalog, reflection and health.

use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::support::*;

const SERVICES: [&str; 2] = ["stowage.v1.Storage", "stowage.v1.Catalog"];

/// The two versions have the same shape and no type in common.
macro_rules! reflection_test {
    ($test:ident, $version:ident) => {
        #[tokio::test]
        async fn $test() {
            use tonic_reflection::pb::$version::ServerReflectionRequest;
            use tonic_reflection::pb::$version::server_reflection_client::ServerReflectionClient;
            use tonic_reflection::pb::$version::server_reflection_request::MessageRequest;
            use tonic_reflection::pb::$version::server_reflection_response::MessageResponse;

            let server = Backend::Embedded.serve();
            let mut client = ServerReflectionClient::new(server.channel());
            let mut ask = async |question| {
                let request = ServerReflectionRequest { host: String::new(), message_request: Some(question) };
                let mut answers = client.server_reflection_info(tokio_stream::once(request)).await.unwrap();
                answers.get_mut().message().await.unwrap().unwrap().message_response.unwrap()
            };
            let answer = ask(MessageRequest::ListServices(String::new())).await;
            let MessageResponse::ListServicesResponse(listed) = answer else { panic!("{answer:?}") };
            for service in SERVICES.into_iter().chain(["grpc.health.v1.Health"]) {
                assert!(listed.service.iter().any(|listed| listed.name == service), "{service} in {listed:?}");
                let answer = ask(MessageRequest::FileContainingSymbol(service.into())).await;
                assert!(matches!(answer, MessageResponse::FileDescriptorResponse(_)), "{answer:?}");
            }
        }
    };
}

reflection_test!(reflection_v1_describes_every_service, v1);
reflection_test!(reflection_v1alpha_describes_every_service, v1alpha);

#[tokio::test]
async fn health_answers_for_the_server_and_for_each_service() {
    let server = Backend::Embedded.serve();
    let mut health = HealthClient::new(server.channel());
    for service in SERVICES.into_iter().chain([""]) {
        let answer = health.check(HealthCheckRequest { service: service.into() }).await;
        assert_eq!(answer.unwrap().get_ref().status(), ServingStatus::Serving, "{service:?}");
    }
    let unknown = health.check(HealthCheckRequest { service: "no.Such".into() }).await;
    assert_eq!(unknown.unwrap_err().code(), Code::NotFound);
}

#[tokio::test]
async fn the_catalog_finds_a_resource_by_any_of_its_names() {
    let server = Backend::Embedded.serve();
    let find = async |name: &str| {
        let request = api::ListResourcesRequest { name: name.into() };
        server.catalog().list_resources(request).await.unwrap().into_inner().resources
    };
    let all = find("").await;
    let gadgets = all.iter().find(|found| found.resource == GADGETS.resource()).unwrap();
    assert!(gadgets.namespaced && gadgets.kind == "Gadget", "{gadgets:?}");
    assert_eq!(gadgets.versions.iter().map(|version| &version.name).collect::<Vec<_>>(), ["v2", "v1"]);
    assert!(["status", "scale"].iter().all(|name| gadgets.versions[0].subresources.iter().any(|has| has == name)));
    for name in ["gadgets.example.com", "gadgets", "gadget", "Gadget"] {
        assert_eq!(find(name).await, std::slice::from_ref(gadgets), "{name}");
    }
}
