//! `--abandon` stays in a unit file.

use super::*;

#[tokio::test]
async fn the_flag_gives_up_one_cluster_and_not_a_later_one_of_that_name() {
    for name in ["b", "widgets.example.com"] {
        let flag = ["--abandon", name];
        let scene = Scene::embedded();
        scene.seed(IN_B, &["lost"]).await;
        let without = scene.without("b");
        let fresh = without.serve_with("", &flag).add(&["fresh"]).await;
        assert_eq!(without.serve_with("", &flag).items().await, fresh, "a restart with the flag does no harm");

        let later = without.clone().in_file("b", &scene.file_of("later"));
        let replica = later.serve_with(IN_B, &flag);
        replica.move_widgets().await;
        replica.add(&["healthy"]).await;
        let objects = replica.items().await;
        drop(replica);

        let refusal = refused_start(&without.setup("").arg("--abandon").arg(name), "@");
        assert_eq!(later.serve_with(IN_B, &flag).items().await, objects);

        let mut words = refusal.split([' ', '`', '\n']).skip_while(|word| *word != "--abandon");
        let again = words.find(|word| word.contains('@')).unwrap().trim_end_matches(['.', ',']);
        refused_start(&without.setup("").arg(format!("--abandon={again}0")), again);
        let page = without.serve_with("", &["--abandon", again]).widgets().list().await.unwrap();
        assert_eq!(names(&page.items), ["fresh"], "the old copy");
        assert!(number(&page.resource_version) > highest(&objects));
    }
}
