//! Tells every member that the first node is still there, so that a member can wait for other
//! nodes' rounds for any length of time, and still notice a first node that hangs.

use super::messages::Order;
use crate::peers::wire::Sender;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

const INTERVAL: Duration = Duration::from_secs(1);

/// The heartbeats stop when the last clone is dropped.
#[derive(Clone)]
pub struct Heartbeats(Arc<Mutex<Vec<Sender>>>);

impl Heartbeats {
    pub fn start() -> Self {
        let heartbeats = Self(Arc::default());
        let weak = Arc::downgrade(&heartbeats.0);
        thread::spawn(move || {
            while let Some(members) = weak.upgrade().map(|members| Self(members).members()) {
                members.iter().for_each(|member| member.send(&Order::Wait));
                thread::sleep(INTERVAL);
            }
        });
        heartbeats
    }

    pub fn add(&self, member: Sender) {
        self.0.lock().expect("no holder panics").push(member);
    }

    fn members(&self) -> Vec<Sender> {
        self.0.lock().expect("no holder panics").clone()
    }
}
