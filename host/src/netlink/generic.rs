//! Finding a generic netlink family by its name.

use std::io;

use super::headers::Genlmsghdr;
use super::{Request, Socket, errno};

pub struct GenericFamily {
    pub id: u16,
    pub group: Option<u32>,
}

/// The family `name` with its multicast group `group`, or `None` if the kernel lacks it.
pub fn resolve(socket: &mut Socket, name: &str, group: &str) -> io::Result<Option<GenericFamily>> {
    let header = Genlmsghdr { command: libc::CTRL_CMD_GETFAMILY as u8, version: 1, reserved: 0 };
    let request = Request::new(libc::GENL_ID_CTRL as u16, header)
        .name(libc::CTRL_ATTR_FAMILY_NAME as u16, name.as_bytes());
    let found = socket.get(&request, |message| {
        let (_, attributes) = message.payload.split::<Genlmsghdr>()?;
        let mut group_id = None;
        for (_, entry) in attributes.nested(libc::CTRL_ATTR_MCAST_GROUPS as u16)?.iter() {
            let entry = entry.nested()?;
            if entry.text(libc::CTRL_ATTR_MCAST_GRP_NAME as u16).as_deref() == Some(group) {
                group_id = entry.number(libc::CTRL_ATTR_MCAST_GRP_ID as u16);
            }
        }
        let id = attributes.number(libc::CTRL_ATTR_FAMILY_ID as u16);
        Ok(id.map(|id| GenericFamily { id, group: group_id }))
    });
    match found {
        Err(error) if errno(&error) == Some(libc::ENOENT) => Ok(None),
        other => other,
    }
}
