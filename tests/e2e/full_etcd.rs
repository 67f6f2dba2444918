//! An etcd with the NOSPACE alarm takes no put, and so none of our records.

use etcd_client::{AlarmAction, AlarmOptions, AlarmType};

use crate::placement::scene::*;
use crate::support::*;

pub async fn raise_alarm(etcd: &Direct) {
    let mut options = AlarmOptions::new();
    options.with_member(etcd.client().status().await.unwrap().header().unwrap().member_id());
    etcd.client().alarm(AlarmAction::Activate, AlarmType::Nospace, Some(options)).await.unwrap();
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn objects_that_we_have_never_written_can_be_deleted() {
    for (rules, is_default_full) in [("", true), (IN_B, true), (IN_B, false)] {
        let (a, b) = Direct::pair().await;
        let holder = if rules.is_empty() { &a } else { &b };
        for name in ["1", "2", "3"] {
            holder.plant(name).await;
        }
        raise_alarm(if is_default_full { &a } else { &b }).await;
        let replica = Scene::on(&a, &b).serve(rules);
        replica.widgets().create(&WIDGETS.object("4", json!({}))).await.refused("TooManyRequests");
        replica.widgets().delete("1").await.unwrap();
        assert_eq!(names(&replica.items().await), ["2", "3"]);
        replica.run("delete widgets.example.com --all -n default").success();
        assert!(holder.names(KEYS).await.is_empty());
    }
}
