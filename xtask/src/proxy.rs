use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use anyhow::Result;

type Rule = Box<dyn FnMut(&[u8]) -> bool + Send>;

/// A TCP proxy between two loopback ports, which can lose replies and change its target.
#[derive(Debug)]
pub struct Proxy {
    /// The port to connect to.
    pub port: u16,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    target: AtomicU16,
    loses: Mutex<Option<Rule>>,
    lost: AtomicU32,
    closed: AtomicBool,
}

impl Proxy {
    /// Starts one in front of the port `target`.
    pub fn start(target: u16) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let proxy = Self {
            port: listener.local_addr()?.port(),
            shared: Arc::new(Shared {
                target: target.into(),
                ..Shared::default()
            }),
        };
        let shared = proxy.shared.clone();
        std::thread::spawn(move || {
            for client in listener
                .incoming()
                .flatten()
                .take_while(|_| !shared.closed.load(SeqCst))
            {
                let _ = relay(client, &shared);
            }
        });
        Ok(proxy)
    }

    /// Sends new connections to another port. Open ones stay where they are, as after a change in DNS.
    pub fn redirect(&self, target: u16) {
        self.shared.target.store(target, SeqCst);
    }

    /// Whenever `rule` holds for what a client sends, that is delivered, and the connection is cut at its reply.
    pub fn lose_replies(&self, rule: impl FnMut(&[u8]) -> bool + Send + 'static) {
        *self.shared.loses.lock().unwrap() = Some(Box::new(rule));
    }

    /// How many replies were lost.
    pub fn lost(&self) -> u32 {
        self.shared.lost.load(SeqCst)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.closed.store(true, SeqCst);
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

impl std::fmt::Debug for Shared {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Shared")
            .field("target", &self.target)
            .finish_non_exhaustive()
    }
}

fn relay(client: TcpStream, shared: &Arc<Shared>) -> std::io::Result<()> {
    let server = TcpStream::connect(("127.0.0.1", shared.target.load(SeqCst)))?;
    let doomed = Arc::new(AtomicBool::new(false));
    let (upward, dooms, downward) = (shared.clone(), doomed.clone(), shared.clone());
    pump(client.try_clone()?, server.try_clone()?, move |bytes| {
        dooms.fetch_or(
            upward
                .loses
                .lock()
                .unwrap()
                .as_mut()
                .is_some_and(|rule| rule(bytes)),
            SeqCst,
        );
        true
    });
    pump(server, client, move |_| {
        let lost = doomed.load(SeqCst);
        downward.lost.fetch_add(lost.into(), SeqCst);
        !lost
    });
    Ok(())
}

fn pump(mut from: TcpStream, mut to: TcpStream, passes: impl Fn(&[u8]) -> bool + Send + 'static) {
    std::thread::spawn(move || {
        let (mut buffer, _) = (vec![0; 1 << 16], to.set_nodelay(true));
        while let Ok(length @ 1..) = from.read(&mut buffer)
            && passes(&buffer[..length])
            && to.write_all(&buffer[..length]).is_ok()
        {}
        let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
    });
}
