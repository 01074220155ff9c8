//! Reads the fields of a protobuf message without a schema.

use prost::encoding::{WireType, decode_key, decode_varint};

use super::Error;

/// The value of one field, by its wire type.
#[derive(Clone, Copy)]
pub(super) enum Wire<'a> {
    Varint(u64),
    Fixed64(u64),
    Bytes(&'a [u8]),
    /// No Kubernetes type uses this wire type, but an unknown field may.
    Fixed32,
}

impl<'a> Wire<'a> {
    pub(super) fn bytes(self) -> Result<&'a [u8], Error> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err(wrong_type()) }
    }

    pub(super) fn text(self) -> Result<String, Error> {
        Ok(String::from_utf8_lossy(self.bytes()?).into_owned())
    }

    pub(super) fn integer(self) -> Result<i64, Error> {
        if let Self::Varint(bits) = self { Ok(bits.cast_signed()) } else { Err(wrong_type()) }
    }

    pub(super) fn double(self) -> Result<f64, Error> {
        if let Self::Fixed64(bits) = self { Ok(f64::from_bits(bits)) } else { Err(wrong_type()) }
    }

    /// Calls `visit` with the number and value of each field of this message.
    pub(super) fn each_field(self, mut visit: impl FnMut(u32, Wire<'a>) -> Result<(), Error>) -> Result<(), Error> {
        let mut rest = self.bytes()?;
        while !rest.is_empty() {
            let (number, wire_type) = decode_key(&mut rest).map_err(Error::new)?;
            visit(number, read(wire_type, &mut rest)?)?;
        }
        Ok(())
    }

    /// Returns the last value of each of the fields numbered 1 to `N`.
    pub(super) fn first_fields<const N: usize>(self) -> Result<[Option<Wire<'a>>; N], Error> {
        let mut fields = [None; N];
        self.each_field(|number, wire| {
            if let Some(field) = fields.get_mut((number as usize).wrapping_sub(1)) {
                *field = Some(wire);
            }
            Ok(())
        })?;
        Ok(fields)
    }
}

pub(super) fn read<'a>(wire_type: WireType, rest: &mut &'a [u8]) -> Result<Wire<'a>, Error> {
    let truncated = || Error::new("the protobuf message ends early");
    Ok(match wire_type {
        WireType::Varint => Wire::Varint(decode_varint(rest).map_err(Error::new)?),
        WireType::SixtyFourBit => {
            let bytes = rest.split_off(..8).and_then(|bytes| bytes.try_into().ok()).ok_or_else(truncated)?;
            Wire::Fixed64(u64::from_le_bytes(bytes))
        }
        WireType::ThirtyTwoBit => rest.split_off(..4).map(|_| Wire::Fixed32).ok_or_else(truncated)?,
        WireType::LengthDelimited => {
            let length = usize::try_from(decode_varint(rest).map_err(Error::new)?).map_err(Error::new)?;
            Wire::Bytes(rest.split_off(..length).ok_or_else(truncated)?)
        }
        WireType::StartGroup | WireType::EndGroup => return Err(wrong_type()),
    })
}

fn wrong_type() -> Error {
    Error::new("a protobuf field has the wrong wire type")
}
