//! LLVM's offload container (`OffloadBinary`), versions 1 and 2.

use offramp_base::error::Result;

const MAGIC: &[u8] = b"\x10\xff\x10\xad";
const ENTRY_BYTES: u64 = 40;
/// A version 2 entry that holds only metadata.
const NO_IMAGE: u32 = 1;

fn get_slice(bytes: &[u8], offset: u64, len: u64) -> Result<&[u8]> {
    let part = bytes.get(offset as usize..).and_then(|rest| rest.get(..len as usize));
    part.ok_or_else(|| {
        error!("the offload container is truncated or corrupt: it has {} bytes, not {len} at {offset}", bytes.len())
    })
}

fn read_field<const N: usize>(bytes: &[u8], offset: u64) -> Result<[u8; N]> {
    Ok(get_slice(bytes, offset, N as u64)?.try_into().expect("N bytes"))
}

/// The images inside, or `None` if this is no container.
pub fn extract_images(bytes: &[u8]) -> Result<Option<Vec<&[u8]>>> {
    if !bytes.starts_with(MAGIC) {
        return Ok(None);
    }
    let read_u64 = |bytes, offset| read_field(bytes, offset).map(u64::from_le_bytes);
    let version = u32::from_le_bytes(read_field(bytes, 4)?);
    let count = match version {
        1 => 1,
        2 => read_u64(bytes, 24)?,
        _ => bail!("offload container version {version} is not known: versions 1 and 2 are"),
    };
    let bytes = get_slice(bytes, 0, read_u64(bytes, 8)?)?;
    let mut images = Vec::new();
    for entry in get_slice(bytes, read_u64(bytes, 16)?, count.saturating_mul(ENTRY_BYTES))?.chunks(ENTRY_BYTES as usize)
    {
        if version == 1 || u32::from_le_bytes(read_field(entry, 4)?) & NO_IMAGE == 0 {
            images.push(get_slice(bytes, read_u64(entry, 24)?, read_u64(entry, 32)?)?);
        }
    }
    Ok(Some(images))
}
