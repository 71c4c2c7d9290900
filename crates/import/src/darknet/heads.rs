//! Detection heads. Each gives a row for every cell and anchor: the box's centre and size as shares
//! of the image, its objectness, and for each class the objectness times its probability.

use tune_graph::{Result, Scalar, View, ensure, invalid, sizes};
use tune_ir::DType;

use super::Builder;
use super::config::Section;

/// The values of a row before its classes.
const BOX_AND_OBJECTNESS: i64 = 5;

struct Head {
    /// Each anchor's width and height, as shares of the image.
    anchors: Vec<f64>,
    /// How far a centre may move, in cells.
    reach: f64,
    /// The layer before has applied the logistic function, and sizes grow by squares.
    is_squashed: bool,
    classes: Classes,
}

enum Classes {
    Logistic,
    Softmax,
    Unchanged,
}

/// The widths and heights in `anchors`, divided by these.
fn anchors(section: &Section, width: i64, height: i64) -> Result<Vec<[f64; 2]>> {
    let (values, count) = (section.reals("anchors")?, section.positive("num", 1)? as usize);
    ensure!(
        values.len() >= 2 * count,
        "`anchors` has {} values, but `num` needs {}",
        values.len(),
        2 * count
    );
    Ok(values.as_chunks().0[..count]
        .iter()
        .map(|[w, h]| [w / width as f64, h / height as f64])
        .collect())
}

pub(super) fn yolo(builder: &mut Builder, section: &Section, x: &View) -> Result<View> {
    let (height, width) = (builder.input.extent(2)?, builder.input.extent(3)?);
    let (all, mask) = (anchors(section, width, height)?, section.integers("mask")?);
    let chosen = |number: &i64| {
        all.get(*number as usize).copied().ok_or_else(|| invalid!("there is no anchor {number}"))
    };
    let anchors = if mask.is_empty() {
        all.clone()
    } else {
        mask.iter().map(chosen).collect::<Result<_>>()?
    };
    let is_squashed = section.flag("new_coords")?;
    let classes = if is_squashed { Classes::Unchanged } else { Classes::Logistic };
    let head = Head {
        anchors: anchors.concat(),
        reach: section.real("scale_x_y", 1.0)?,
        is_squashed,
        classes,
    };
    head.decode(builder, section, x)
}

pub(super) fn region(builder: &mut Builder, section: &Section, x: &View) -> Result<View> {
    ensure!(section.integer("coords", 4)? == 4, "only 4 `coords` are supported");
    let anchors = anchors(section, x.extent(3)?, x.extent(2)?)?.concat();
    let classes = if section.flag("softmax")? { Classes::Softmax } else { Classes::Logistic };
    Head { anchors, reach: 1.0, is_squashed: false, classes }.decode(builder, section, x)
}

impl Head {
    /// Adds the rows to the outputs, and passes `x` on.
    fn decode(&self, builder: &mut Builder, section: &Section, x: &View) -> Result<View> {
        let [batch, channels, ..] = x.dimensions::<4>()?;
        let (height, width) = (x.extent(2)?, x.extent(3)?);
        let (count, classes) = (self.anchors.len() as i64 / 2, section.positive("classes", 20)?);
        let needed = count * (BOX_AND_OBJECTNESS + classes);
        ensure!(
            channels == needed,
            "{count} anchors and {classes} classes need {needed} filters before it, not {channels}"
        );
        let graph = &mut builder.graph;
        let rows = x.move_axis(1, -1)?.reshape(&sizes![batch, height, width, count, -1])?;
        let raw = rows.split(4, &[1, 1, 2, 1, classes])?;
        let squash = |x: Scalar| if self.is_squashed { x } else { x.sigmoid() };

        let mut parts = Vec::new();
        for (offsets, axis, cells) in [(&raw[0], 2, width), (&raw[1], 1, height)] {
            graph.reserve_steps(cells as f64)?;
            let starts: Vec<f64> =
                (0..cells).map(|cell| cell as f64 - (self.reach - 1.0) / 2.0).collect();
            let starts = graph.floats(DType::F32, &[cells], &starts)?.along(axis, rows.rank())?;
            parts.push(graph.elementwise([offsets, &starts], |[x, start]| {
                (squash(x) * self.reach + start) / cells as f64
            })?);
        }
        let anchors = graph.floats(DType::F32, &[count, 2], &self.anchors)?;
        parts.push(graph.elementwise(
            [&raw[2], &anchors],
            |[x, anchor]| match self.is_squashed {
                true => &x * &x * 4.0 * anchor,
                false => x.exp() * anchor,
            },
        )?);
        let objectness = graph.elementwise([&raw[3]], |[x]| squash(x))?;
        let probabilities = match self.classes {
            Classes::Logistic => graph.elementwise([&raw[4]], |[x]| x.sigmoid())?,
            Classes::Softmax => graph.softmax(&raw[4], &[4])?,
            Classes::Unchanged => raw[4].clone(),
        };
        let scores =
            graph.elementwise([&probabilities, &objectness], |[class, object]| class * object)?;
        parts.extend([objectness, scores]);

        let shape = sizes![batch, -1, BOX_AND_OBJECTNESS + classes];
        let rows = graph.concat(&parts, 4)?.reshape(&shape[usize::from(batch == 1)..])?;
        builder.heads.push((builder.layer_name(section), rows));
        Ok(x.clone())
    }
}
