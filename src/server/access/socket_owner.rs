//! Asks Linux which user owns the other end of a TCP connection on this host.
//!
//! A socket that its process has closed shows as root's, so only one that still has an inode counts.

use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};
use std::sync::LazyLock;

use rustix::net::netlink::{self, SocketAddrNetlink};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use tokio::net::TcpStream;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLM_F_REQUEST: u16 = 1;
const IPPROTO_TCP: u8 = 6;
const LOOPBACK_INTERFACE: u32 = 1;
const REQUEST_BYTES: u32 = 72;

/// In a user namespace, every user whom it does not map shows as this one.
static UNMAPPED: LazyLock<Option<u32>> = LazyLock::new(|| {
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    let maps_all = read("/proc/self/uid_map").split_whitespace().eq(["0", "0", "4294967295"]);
    (!maps_all).then(|| read("/proc/sys/kernel/overflowuid").trim().parse().unwrap_or(65534))
});

/// `None` if the kernel does not tell.
pub async fn of_peer(stream: &TcpStream) -> Option<u32> {
    let canonical = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
    let (theirs, ours) = (canonical(stream.peer_addr().ok()?), canonical(stream.local_addr().ok()?));
    let owner = match from_sock_diag(theirs, ours) {
        Ok(owner) => owner,
        // Some kernels and sandboxes have no sock_diag. Their tables take time in proportion to all sockets.
        Err(_) => {
            stream.peer_addr().ok()?;
            tokio::task::spawn_blocking(move || from_proc(theirs, ours)).await.ok()?
        }
    };
    // After a reset, the same addresses may have passed to another user's socket.
    stream.peer_addr().ok()?;
    owner.filter(|uid| Some(*uid) != *UNMAPPED)
}

/// One look into the kernel's hash table, as sock_diag(7) describes. The answer is there when the request returns.
fn from_sock_diag(theirs: SocketAddr, ours: SocketAddr) -> io::Result<Option<u32>> {
    let family = if theirs.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let ports = [theirs.port().to_be_bytes(), ours.port().to_be_bytes()].concat();
    let padded = |address: SocketAddr| [octets(address.ip()), vec![0; 12]].concat()[..16].to_vec();
    let request = [
        // nlmsghdr
        &REQUEST_BYTES.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &NLM_F_REQUEST.to_ne_bytes(),
        &[0; 8],
        // inet_diag_req_v2, for every state
        &[family.as_raw() as u8, IPPROTO_TCP, 0, 0],
        &[0xff; 4],
        // inet_diag_sockid, without a cookie
        &ports,
        &padded(theirs),
        &padded(ours),
        &LOOPBACK_INTERFACE.to_ne_bytes(),
        &[0xff; 8],
    ]
    .concat();
    let protocol = Some(netlink::SOCK_DIAG);
    let socket = rustix::net::socket_with(AddressFamily::NETLINK, SocketType::DGRAM, SocketFlags::CLOEXEC, protocol)?;
    // Connected to the kernel, it takes no message from a process.
    rustix::net::connect(&socket, &SocketAddrNetlink::new(0, 0))?;
    rustix::net::send(&socket, &request, SendFlags::empty())?;
    // nlmsghdr and inet_diag_msg
    let mut reply = [0; 88];
    let (length, _) = rustix::net::recv(&socket, &mut reply[..], RecvFlags::DONTWAIT)?;
    if length < reply.len() || reply[4..6] != SOCK_DIAG_BY_FAMILY.to_ne_bytes() {
        return Err(io::ErrorKind::NotFound.into());
    }
    let number = |at: usize| u32::from_ne_bytes([reply[at], reply[at + 1], reply[at + 2], reply[at + 3]]);
    let (uid, inode) = (number(80), number(84));
    // Where there is no such connection, the kernel answers with a listener on that port.
    Ok((reply[20..24] == ports[..] && inode != 0).then_some(uid))
}

fn from_proc(theirs: SocketAddr, ours: SocketAddr) -> Option<u32> {
    let mapped = |address: SocketAddr| match address.ip() {
        IpAddr::V4(ip) => SocketAddr::new(ip.to_ipv6_mapped().into(), address.port()),
        IpAddr::V6(_) => address,
    };
    let in_table = |path, ends: [SocketAddr; 2]| {
        let ends = ends.map(as_in_proc);
        BufReader::new(std::fs::File::open(path).ok()?).lines().map_while(Result::ok).find_map(|line| {
            let [_, local, remote, _, _, _, _, uid, _, inode, ..] = Vec::from_iter(line.split_whitespace())[..] else {
                return None;
            };
            (ends == [local, remote] && inode != "0").then(|| uid.parse().ok())?
        })
    };
    in_table("/proc/net/tcp", [theirs, ours]).or_else(|| in_table("/proc/net/tcp6", [theirs, ours].map(mapped)))
}

fn as_in_proc(address: SocketAddr) -> String {
    let octets = octets(address.ip());
    let words = octets.as_chunks::<4>().0.iter().map(|word| format!("{:08X}", u32::from_ne_bytes(*word)));
    format!("{}:{:04X}", String::from_iter(words), address.port())
}

fn octets(ip: IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => ip.octets().into(),
        IpAddr::V6(ip) => ip.octets().into(),
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn an_open_socket_has_its_owner_and_a_closed_one_has_none() {
        let (v4, mapped) = ("127.0.0.1", "::ffff:127.0.0.1");
        for (listen, connect) in [(v4, v4), ("::1", "::1"), (v4, mapped), (mapped, v4), (mapped, mapped)] {
            let listener = TcpListener::bind((listen, 0)).await.unwrap();
            let client = TcpStream::connect((connect, listener.local_addr().unwrap().port())).await.unwrap();
            let (stream, _) = listener.accept().await.unwrap();
            let [theirs, ours] = [stream.peer_addr(), stream.local_addr()]
                .map(|address| address.map(|it| SocketAddr::new(it.ip().to_canonical(), it.port())).unwrap());
            let answers =
                async || [of_peer(&stream).await, from_sock_diag(theirs, ours).ok().flatten(), from_proc(theirs, ours)];
            assert_eq!(answers().await, [Some(rustix::process::geteuid().as_raw()); 3], "{connect} to {listen}");
            drop(client);
            // A process that another test is starting holds the socket until its exec.
            stream.readable().await.unwrap();
            assert_eq!(answers().await, [None; 3], "{connect} to {listen}");
        }
    }

    #[tokio::test]
    async fn a_listener_is_not_taken_for_a_connection() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (theirs, ours) = (listener.local_addr().unwrap(), "127.0.0.1:1".parse().unwrap());
        assert_eq!([from_sock_diag(theirs, ours).ok().flatten(), from_proc(theirs, ours)], [None; 2]);
    }
}
