//! The floor for any server in front of etcd: a hop that only passes bytes on.

use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};

use crate::Result;
use crate::process::HOST;

/// Gives its URL. It has a thread of its own, as a server would, and runs until the benchmark ends.
pub fn start(etcd_url: &str) -> Result<String> {
    let target = etcd_url.trim_start_matches("http://").to_owned();
    let listener = std::net::TcpListener::bind((HOST, 0))?;
    listener.set_nonblocking(true)?;
    let (url, runtime) = (
        format!("http://{}", listener.local_addr()?),
        tokio::runtime::Builder::new_current_thread().enable_io().build()?,
    );
    std::thread::spawn(move || runtime.block_on(serve(listener, target)));
    Ok(url)
}

async fn serve(listener: std::net::TcpListener, target: String) -> std::io::Result<()> {
    let listener = TcpListener::from_std(listener)?;
    loop {
        let (mut near, mut far) = (listener.accept().await?.0, TcpStream::connect(&target).await?);
        near.set_nodelay(true)?;
        far.set_nodelay(true)?;
        tokio::spawn(async move { copy_bidirectional(&mut near, &mut far).await });
    }
}
