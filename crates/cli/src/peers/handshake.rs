//! Proves to both sides that they hold the same key, which never crosses the network. It protects
//! nothing that is said afterwards.

use super::wire::Wire;
use super::{Membership, host_name};
use crate::record::Loss;
use anyhow::{Result, anyhow, bail, ensure};
use hmac::{Hmac, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

const VERSION: &str = env!("CARGO_PKG_VERSION");

type Nonce = [u8; 16];
type Proof = [u8; 32];

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Message {
    /// Both sides start with this. Every release must be able to read it, to name a difference in versions.
    Cluster {
        version: String,
        nonce: Nonce,
    },
    Join {
        claim: Claim,
        proof: Proof,
    },
    Welcome {
        proof: Proof,
    },
    Refused(String),
}

#[derive(Serialize, Deserialize)]
pub struct Claim {
    pub rank: usize,
    pub nodes: usize,
    pub host: String,
}

/// The side of a rank that connects.
pub fn join(wire: &mut Wire, membership: &Membership) -> Result<()> {
    let (ours, theirs) = swap_nonces(wire)?;
    let Membership { rank, nodes, key, node_name, .. } = membership;
    let claim = Claim { rank: *rank, nodes: *nodes, host: node_name.clone() };
    let mac = |side| mac(key, side, [ours, theirs], &claim);
    let proof = mac("member").finalize().into_bytes().into();
    let expected = mac("first");
    match wire.swap(&Message::Join { claim, proof })? {
        Message::Welcome { proof } => {
            expected.verify_slice(&proof).map_err(|_| anyhow!("it belongs to another run"))
        }
        Message::Refused(reason) => bail!("it refused this node: {reason:.200?}"),
        _ => bail!(Loss::MalformedMessage),
    }
}

/// The first node's side. `take_rank` refuses a rank that has joined already.
pub fn accept(
    wire: &mut Wire,
    membership: &Membership,
    take_rank: impl FnOnce(usize) -> bool,
) -> Result<Claim> {
    let (ours, theirs) = swap_nonces(wire)?;
    let Message::Join { claim, proof } = wire.receive()? else { bail!(Loss::MalformedMessage) };
    let mac = |side| mac(&membership.key, side, [theirs, ours], &claim);
    let refusal = if mac("member").verify_slice(&proof).is_err() {
        "its job id or secret is not this run's".into()
    } else if claim.nodes != membership.nodes || claim.rank >= claim.nodes {
        format!(
            "it is rank {} of {}, and this run has {} nodes",
            claim.rank, claim.nodes, membership.nodes
        )
    } else if host_name(&claim.host).as_ref() != Ok(&claim.host) {
        "its name is no host name".into()
    } else if !take_rank(claim.rank) {
        format!("rank {} has joined already", claim.rank)
    } else {
        wire.send(&Message::Welcome { proof: mac("first").finalize().into_bytes().into() });
        return Ok(claim);
    };
    wire.send(&Message::Refused(refusal.clone()));
    bail!(refusal)
}

/// Gives our nonce and the peer's.
fn swap_nonces(wire: &mut Wire) -> Result<(Nonce, Nonce)> {
    let mut ours = Nonce::default();
    rustix::rand::getrandom(&mut ours, rustix::rand::GetRandomFlags::empty())?;
    let hello = Message::Cluster { version: VERSION.into(), nonce: ours };
    let Message::Cluster { version, nonce } = wire.swap(&hello)? else {
        bail!(Loss::MalformedMessage)
    };
    ensure!(
        version == VERSION,
        "it runs version {version:.40?}, and this is {VERSION}. Install the same on every node"
    );
    Ok((ours, nonce))
}

/// `nonces` are the member's and then the first node's.
fn mac(key: &[u8], side: &str, nonces: [Nonce; 2], claim: &Claim) -> Hmac<Sha256> {
    let mac = Hmac::new_from_slice(key).expect("HMAC takes a key of any length");
    let text = format!("{side} {} {} {}", claim.rank, claim.nodes, claim.host);
    mac.chain_update(nonces.as_flattened()).chain_update(text)
}
