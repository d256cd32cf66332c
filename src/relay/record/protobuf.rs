//! Reads a Secret or a ConfigMap in Kubernetes' protobuf encoding, in which Helm 4 sends its records.

use serde_json::{Map, Value, json};

const MAGIC: &[u8] = b"k8s\0";

// The numbers of the fields that are read.
const ENVELOPE_OBJECT: u64 = 2;
const OBJECT_METADATA: u64 = 1;
const OBJECT_DATA: u64 = 2;
const METADATA_NAME: u64 = 1;
const METADATA_LABELS: u64 = 11;
const ENTRY_KEY: u64 = 1;
const ENTRY_VALUE: u64 = 2;

/// Returns the name, the labels and the data in the shape of a ConfigMap's JSON.
pub(super) fn read(body: &[u8]) -> Option<Value> {
    let object = field(body.strip_prefix(MAGIC)?, ENVELOPE_OBJECT)?;
    let metadata = field(object, OBJECT_METADATA)?;

    Some(json!({
        "metadata": {
            "name": text(metadata, METADATA_NAME)?,
            "labels": map(metadata, METADATA_LABELS),
        },
        "data": map(object, OBJECT_DATA),
    }))
}

fn map(message: &[u8], number: u64) -> Map<String, Value> {
    fields(message)
        .filter(|(own, _)| *own == number)
        .filter_map(|(_, entry)| {
            let (key, value) = (text(entry, ENTRY_KEY)?, text(entry, ENTRY_VALUE)?);
            Some((key.to_owned(), value.into()))
        })
        .collect()
}

fn text(message: &[u8], number: u64) -> Option<&str> {
    str::from_utf8(field(message, number)?).ok()
}

fn field(message: &[u8], number: u64) -> Option<&[u8]> {
    let (_, content) = fields(message).find(|(own, _)| *own == number)?;
    Some(content)
}

/// Each field's number and content. These messages hold only integers, whose content is left
/// empty, and fields with a length.
fn fields(mut rest: &[u8]) -> impl Iterator<Item = (u64, &[u8])> {
    std::iter::from_fn(move || {
        let tag = varint(&mut rest)?;
        let integer = varint(&mut rest)?;

        let length = match tag & 7 {
            0 => 0,
            2 => usize::try_from(integer).ok()?,
            _ => return None,
        };
        Some((tag >> 3, rest.split_off(..length)?))
    })
}

/// Seven bits to a byte, the lowest first. The top bit says that another byte follows.
fn varint(rest: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *rest.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_read_and_no_part_of_one_is() {
        let metadata = b"\x0a\x01n\x38\x80\x01\x5a\x06\x0a\x01k\x12\x01v";
        let object = [b"\x0a\x0e", &metadata[..], b"\x12\x06\x0a\x01d\x12\x01x"].concat();
        let body = [b"k8s\0\x0a\x00\x12\x18", &object[..]].concat();

        let wanted = json!({"metadata": {"name": "n", "labels": {"k": "v"}}, "data": {"d": "x"}});
        assert_eq!(read(&body), Some(wanted));
        for length in 0..body.len() {
            assert_eq!(read(&body[..length]), None);
        }
    }
}
