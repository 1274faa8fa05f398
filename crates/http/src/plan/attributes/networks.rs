//! A set of networks, in which finding an address takes a binary search.

use std::net::IpAddr;

use ipnet::IpNet;

/// The networks are sorted, and none contains another.
#[derive(Debug, Default)]
pub(crate) struct Networks(Vec<IpNet>);

impl Networks {
    pub fn new(networks: Vec<IpNet>) -> Self {
        let mut networks = IpNet::aggregate(&networks);
        networks.sort_unstable_by_key(IpNet::network);
        Self(networks)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &IpNet> {
        self.0.iter()
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        let after = self.0.partition_point(|network| network.addr() <= address);
        self.0[..after]
            .last()
            .is_some_and(|network| network.contains(&address))
    }
}
