//! `stowage forget-policy`: lets an installation run without an AuthorizationPolicy again. It needs no server, but the
//! server's own credentials or files.

use super::configuration::ConfigurationArgs;
use super::server::SharingArgs;
use super::{Error, print};
use crate::{config, control};

#[derive(clap::Args)]
pub struct ForgetPolicyArgs {
    #[command(flatten)]
    configuration: ConfigurationArgs,
    #[command(flatten)]
    sharing: SharingArgs,
}

pub async fn forget_policy(args: ForgetPolicyArgs) -> Result<(), Error> {
    let inputs = args.configuration.inputs();
    let snapshot = config::load(&inputs).map_err(Error::new)?.snapshot;
    if snapshot.policy.is_some() {
        return Err(Error::new(
            "this configuration has an AuthorizationPolicy, which a server would record again; remove it first",
        ));
    }
    let had_it =
        control::forget_policy(&snapshot, &inputs.data_dir, args.sharing.access()).await.map_err(Error::new)?;
    let place = snapshot.rules.default.cluster.value.endpoints().join(",");
    print(&match had_it {
        true => format!("the installation at {place} no longer needs an AuthorizationPolicy\n"),
        false => format!("the installation at {place} has no record of an AuthorizationPolicy\n"),
    })
}
