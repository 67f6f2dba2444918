//! What must not grow faster than its job, on the embedded backend. Each figure is a pair: small, then large.

mod crds;
mod pages;
mod server;
mod watchers;

use serde_json::{Value, json};

use crate::{Args, Result, machine};

pub async fn measure(args: &Args) -> Result<Value> {
    Ok(json!({
        "machine": machine::describe(args)?,
        "pages": [pages::measure(args, args.objects).await?, pages::measure(args, 10 * args.objects).await?],
        "crds": [crds::measure(args, args.objects / 50).await?, crds::measure(args, args.objects / 5).await?],
        "other resources": watchers::of_other_resources(args, args.objects / 5).await?,
        "equality": watchers::with_selectors(args, args.objects / 2, |n| format!("app=shop,shard=s{n}")).await?,
        "set": watchers::with_selectors(args, args.objects / 2, |n| format!("shard in (s{n},t{n})")).await?,
    }))
}
