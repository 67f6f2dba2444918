//! A TCP proxy on loopback that can lose a server's answers and cut its connections.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

#[derive(Default)]
struct State {
    /// From the first request that holds these bytes, its connection gets no answers.
    trigger: Mutex<Option<Vec<u8>>>,
    connections: Mutex<Vec<TcpStream>>,
    stopped: AtomicBool,
}

pub struct Proxy {
    address: SocketAddr,
    state: Arc<State>,
}

impl Proxy {
    /// `url` is `http://HOST:PORT`.
    pub fn to(url: &str) -> Self {
        let target = url.trim_start_matches("http://").to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free loopback port");
        let proxy = Self { address: listener.local_addr().expect("a bound address"), state: Arc::default() };
        let state = proxy.state.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !state.stopped.load(SeqCst)) {
                let _ = TcpStream::connect(&target).and_then(|server| relay(client, server, state.clone()));
            }
        });
        proxy
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn lose_answers_after(&self, request_bytes: &[u8]) {
        *self.state.trigger.lock().unwrap() = Some(request_bytes.to_vec());
    }

    pub fn has_met_trigger(&self) -> bool {
        self.state.trigger.lock().unwrap().is_none()
    }

    /// Closes the open connections. New ones work.
    pub fn cut(&self) {
        for connection in self.state.connections.lock().unwrap().drain(..) {
            let _ = connection.shutdown(Shutdown::Both);
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state.stopped.store(true, SeqCst);
        // Wakes the thread that accepts.
        let _ = TcpStream::connect(self.address);
        self.cut();
    }
}

fn relay(client: TcpStream, server: TcpStream, state: Arc<State>) -> std::io::Result<()> {
    state.connections.lock().unwrap().push(client.try_clone()?);
    let muted = Arc::new(AtomicBool::new(false));
    let mute = muted.clone();
    copy(client.try_clone()?, server.try_clone()?, move |bytes| {
        let found = |trigger: &mut Vec<u8>| bytes.windows(trigger.len()).any(|window| window == trigger);
        mute.fetch_or(state.trigger.lock().unwrap().take_if(found).is_some(), SeqCst);
        true
    });
    copy(server, client, move |_| !muted.load(SeqCst));
    Ok(())
}

fn copy(mut from: TcpStream, mut to: TcpStream, passes: impl Fn(&[u8]) -> bool + Send + 'static) {
    thread::spawn(move || {
        let mut buffer = [0; 16 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            if passes(&buffer[..length]) && to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    });
}
