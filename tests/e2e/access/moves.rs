//! Who may move what.

use api::admin_client::AdminClient;

use super::*;

#[tokio::test]
async fn a_move_needs_its_resource_and_all_needs_every_one() {
    for (verbs, resources, namespaces, expected) in [
        ("move", "'*'", "'*'", [true, true, true]),
        ("move", "gadgets.example.com", "'*'", [true, false, false]),
        // The objects of widgets are those of a cohabitant too.
        ("move", "'*.example.com'", "'*'", [true, false, false]),
        ("get, list, watch, create, update, delete, rewrite", "'*'", "'*'", [false; 3]),
    ] {
        let rule = format!("verbs: [{verbs}], resources: [{resources}], namespaces: [{namespaces}]");
        let guarded = Guarded::start(Some(&[&rule]));
        for (resource, is_allowed) in
            [GADGETS.resource(), LEGACY_WIDGETS.resource(), String::new()].into_iter().zip(expected)
        {
            let request = api::MoveRequest { all: resource.is_empty(), resource, ..Default::default() };
            match AdminClient::new(guarded.channel()).r#move(request.clone()).await.map(drop) {
                outcome if is_allowed => assert!(outcome.is_ok(), "{rule}, {request:?}: {outcome:?}"),
                outcome => drop(outcome.refused("Forbidden")),
            }
        }
    }
}
