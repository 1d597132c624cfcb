//! `check`

use lexopt::prelude::*;

use super::{Outcome, Parser, load, need_file, say, unexpected};
use crate::transform::Registry;

pub fn main(parser: &mut Parser, registry: &Registry) -> Outcome {
    let mut path = None;
    while let Some(argument) = parser.next()? {
        match argument {
            Long("offline") => {}
            Value(value) if path.is_none() => path = Some(value.into()),
            other => return Err(unexpected(other)),
        }
    }
    load(&need_file(path)?, registry)?.bridges.iter().try_for_each(|bridge| say(bridge.describe()))
}
