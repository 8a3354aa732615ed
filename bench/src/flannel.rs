//! Two nodes, joined as Flannel does it.

use anyhow::Result;

use crate::namespace::Namespace;

/// Node N gets `under` with 192.168.0.N+1, and the route to the other's 10.244.M.0/24.
pub fn join(nodes: [&Namespace; 2]) -> Result<()> {
    nodes[0].ip(&format!(
        "link add under index 30 address 02:00:00:00:07:00 type veth \
         peer under index 31 address 02:00:00:00:07:01 netns {}",
        nodes[1].path()
    ))?;
    for (own, node) in nodes.into_iter().enumerate() {
        let (other, here, there) = (1 - own, own + 1, 2 - own);
        node.ip(&format!(
            "link set under up
             address add 192.168.0.{here}/24 dev under
             neighbour add 192.168.0.{there} lladdr 02:00:00:00:07:0{other} dev under
             link add flannel.1 address 02:00:00:00:08:0{own} mtu 1450 up type vxlan \
               id 1 local 192.168.0.{here} dev under dstport 8472 nolearning
             address add 10.244.{own}.0/32 dev flannel.1
             neighbour add 10.244.{other}.0 lladdr 02:00:00:00:08:0{other} dev flannel.1
             route add 10.244.{other}.0/24 via 10.244.{other}.0 dev flannel.1 onlink"
        ))?;
        node.run(
            "bridge",
            &format!("fdb add 02:00:00:00:08:0{other} dev flannel.1 dst 192.168.0.{there}"),
        )?;
    }
    Ok(())
}
