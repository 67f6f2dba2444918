//! Requests that their client has compressed.

use tonic::codec::CompressionEncoding::Gzip;

use super::*;

#[tokio::test]
async fn a_compressed_request_is_served_and_held_to_the_limit_of_a_plain_one() {
    let server = Backend::Embedded.serve();
    let widgets = Objects::new(server.storage().send_compressed(Gzip), WIDGETS);
    let created = widgets.add("a", json!({"padding": "x".repeat(200_000)})).await;
    assert_eq!(widgets.get("a").await.unwrap(), created);
    let streamed = widgets.update_stream(
        "a",
        |_| (),
        async |mut object| {
            object["spec"] = json!({"size": 1});
            object
        },
    );
    assert_eq!(parse(streamed.await.unwrap().object)["spec"], json!({"size": 1}));
    let huge = WIDGETS.object("b", json!({"padding": "x".repeat(5 << 20)}));
    widgets.create(&huge).await.refused("RequestEntityTooLarge").mentions("limits.requestBytes");
    HealthClient::new(server.channel()).send_compressed(Gzip).check(asking("")).await.unwrap();
}
