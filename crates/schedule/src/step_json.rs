//! Steps as Ansor's JSON arrays, such as `["SP", 2, 0, 512, [16, 4], 1]`. Both its log and ours
//! hold them.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Error, IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::step::{Annotation, IterId, LayoutPart, Scope, StageId, Step, UnrollLimit};

/// Logs of both formats store an [`UnrollLimit`] after this text.
const UNROLL_PRAGMA: &str = "auto_unroll_max_step$";

/// A step's field, and the plain value that stands for it.
trait Field: Sized {
    type Json: Serialize + for<'de> Deserialize<'de>;

    fn to_json(&self) -> Self::Json;
    fn from_json<E: Error>(json: Self::Json) -> Result<Self, E>;
}

macro_rules! fields {
    ($($field:ty => $json:ty, $to:expr, $from:expr;)*) => {$(
        impl Field for $field {
            type Json = $json;

            fn to_json(&self) -> $json {
                let to: fn(&$field) -> $json = $to;
                to(self)
            }

            fn from_json<E: Error>(json: $json) -> Result<$field, E> {
                let from: fn($json) -> Result<$field, E> = $from;
                from(json)
            }
        }
    )*};
}

fields! {
    usize => usize, |count| *count, Ok;
    i64 => i64, |length| *length, Ok;
    StageId => usize, |stage| stage.0, |position| Ok(StageId(position));
    IterId => usize, |iter| iter.0, |position| Ok(IterId(position));
    bool => u8, |flag| u8::from(*flag), |flag| Ok(flag != 0);
    Annotation => usize, |annotation| *annotation as usize, |code| {
        let unknown = || E::custom(format_args!("unknown annotation {code}"));
        Annotation::ALL.get(code).copied().ok_or_else(unknown)
    };
    Scope => String, |scope| scope.name().into(), |name| {
        let mut scopes = [Scope::Global, Scope::Shared, Scope::Local].into_iter();
        let unknown = || E::custom(format_args!("unknown scope {name:?}"));
        scopes.find(|scope| scope.name() == name).ok_or_else(unknown)
    };
    UnrollLimit => String, |limit| format!("{UNROLL_PRAGMA}{}", limit.0), |text| {
        let limit = text.strip_prefix(UNROLL_PRAGMA).and_then(|limit| limit.parse().ok());
        let unknown = || E::custom(format_args!("the pragma {text:?} is not `{UNROLL_PRAGMA}N`"));
        limit.map(UnrollLimit).ok_or_else(unknown)
    };
    LayoutPart => (usize, i64, i64), |part| (part.dim, part.stride, part.extent),
        |(dim, stride, extent)| Ok(LayoutPart { dim, stride, extent });
}

impl<T: Field> Field for Vec<T> {
    type Json = Vec<T::Json>;

    fn to_json(&self) -> Self::Json {
        self.iter().map(T::to_json).collect()
    }

    fn from_json<E: Error>(json: Self::Json) -> Result<Self, E> {
        json.into_iter().map(T::from_json).collect()
    }
}

fn next_field<'de, T: Field, A: SeqAccess<'de>>(
    items: &mut A,
    tag: &str,
    name: &str,
) -> Result<T, A::Error> {
    let missing = || A::Error::custom(format_args!("`{tag}` lacks its field `{name}`"));
    T::from_json(items.next_element()?.ok_or_else(missing)?)
}

macro_rules! steps {
    ($($tag:literal $variant:ident { $($field:ident),* })*) => {
        impl Step {
            /// The first item of its array, such as `SP`.
            pub fn tag(&self) -> &'static str {
                match self {
                    $(Step::$variant { .. } => $tag,)*
                }
            }
        }

        impl Serialize for Step {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                match self {
                    $(Step::$variant { $($field),* } => ($tag, $($field.to_json()),*).serialize(serializer),)*
                }
            }
        }

        fn step_after_tag<'de, A: SeqAccess<'de>>(tag: &str, items: &mut A) -> Result<Step, A::Error> {
            match tag {
                $($tag => Ok(Step::$variant { $($field: next_field(items, tag, stringify!($field))?),* }),)*
                _ => Err(A::Error::custom(format_args!("unknown step {tag:?}"))),
            }
        }
    };
}

steps! {
    "SP" Split { stage, iter, extent, lengths, inner_to_outer }
    "FSP" FollowSplit { stage, iter, step, inner_parts }
    "FFSP" FollowFusedSplit { stage, iter, steps, level, inner_to_outer }
    "FU" Fuse { stage, iters }
    "RE" Reorder { stage, order }
    "AN" Annotate { stage, iter, annotation }
    "PR" UnrollUpTo { stage, iter, limit }
    "SA" StorageAlign { stage, iter, factor, offset }
    "CA" ComputeAt { stage, target, iter }
    "CI" Inline { stage }
    "CR" ComputeRoot { stage }
    "CHR" CacheRead { stage, scope, readers }
    "CHW" CacheWrite { stage, scope }
    "RF" FactorReduction { stage, iter, position }
    "PK" Pack { stage, reader, layout }
    "PF" Prefetch { stage, iter, source, distance }
    "DB" DoubleBuffer { stage }
    "DP" DotProduct { stage, iter }
    "FS" FlipSign { stage, reader }
    "WD" Widen { stage, reader }
    "AC" AsyncCopy { stage, tiles }
    "SW" Swizzle { stage }
    "ON" ComputeOnline { stage, target, iter }
}

impl<'de> Deserialize<'de> for Step {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Step, D::Error> {
        deserializer.deserialize_seq(StepVisitor)
    }
}

#[derive(Deserialize)]
struct Tag<'a>(#[serde(borrow)] Cow<'a, str>);

struct StepVisitor;

impl<'de> Visitor<'de> for StepVisitor {
    type Value = Step;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a step, such as [\"CI\", 1]")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Step, A::Error> {
        let Tag(tag) = items.next_element()?.ok_or_else(|| A::Error::custom("an empty step"))?;
        let step = step_after_tag(&tag, &mut items)?;
        match items.next_element::<IgnoredAny>()? {
            Some(_) => Err(A::Error::custom(format_args!("`{tag}` has too many fields"))),
            None => Ok(step),
        }
    }
}
