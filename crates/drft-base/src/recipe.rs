use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The network that encodes a clip of frames as one feature row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[allow(missing_docs)]
pub enum ClipNetwork {
    I3d,
    C3d,
    Siglip,
}

/// The method that converts a frame to the square input of a network.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Framing {
    /// Resizes the entire frame, without preserving its aspect ratio.
    Whole,
    /// Takes a center crop, as most published features do. It is the default for a stored recipe.
    #[default]
    Centre,
}

/// The method that estimates optical flow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FlowMethod {
    /// The RAFT network, as in the paper. It is the default for a stored recipe.
    #[default]
    Raft,
    /// TV-L1, which needs no weights. I3D's flow network was trained on its output.
    Tvl1,
}

/// The rounding of optical flow to 8-bit levels, after it is clamped to 20 pixels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FlowQuantization {
    /// Zero flow is the boundary between levels 127 and 128, as in the sample input of I3D's authors.
    Symmetric,
    /// Zero flow is the center of level 128. It is the default for a stored recipe.
    #[default]
    Offset,
    /// Flow is not rounded.
    None,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The temporal positions of the clips in a video.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Placement {
    /// Clips are centered on equal intervals of the entire video, which is the layout that a model expects.
    Even,
    /// Clips start every `stride` frames and an incomplete last clip is discarded, as in most published features.
    FromStart,
}

/// The feature extraction settings. They are stored with the features and in every model trained on them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Recipe {
    /// The stream names: any of `rgb`, `flow` and `depth`.
    pub streams: Vec<String>,
    /// The decoding rate, in frames per second.
    pub fps: f64,
    /// The method that converts a frame to a square.
    #[serde(default)]
    pub framing: Framing,
    /// For [`Framing::Centre`], the length in pixels of a frame's shorter side before cropping.
    pub short_side: usize,
    /// The side length of the network's square input, in pixels.
    pub crop: usize,
    /// The number of frames per clip.
    pub window: usize,
    /// The number of frames between the starts of consecutive clips.
    pub stride: usize,
    /// The temporal positions of the clips.
    pub placement: Placement,
    /// The network that encodes each clip.
    pub encoder: ClipNetwork,
    /// The method that estimates optical flow. The default is not serialized, because the serialized recipe is
    /// the key of existing index entries.
    #[serde(default, skip_serializing_if = "is_default")]
    pub flow_method: FlowMethod,
    /// The rounding of optical flow. Like that of `flow_method`, the default is not serialized.
    #[serde(default, skip_serializing_if = "is_default")]
    pub flow_quantization: FlowQuantization,
    /// Whether optical flow uses RAFT-small by default. An explicit weight file overrides this.
    #[serde(rename = "small_raft")]
    pub uses_small_raft: bool,
    /// The number of RAFT update iterations, or the maximum number of TV-L1 iterations per warp.
    #[serde(rename = "flow_iterations")]
    pub flow_iteration_count: usize,
    /// The SHA-256 of each network's weight file.
    #[serde(default)]
    pub weights: BTreeMap<String, String>,
}

impl Recipe {
    /// Returns the names of the networks that the streams require, as keys of [`weights`](Self::weights).
    pub fn networks(&self) -> Vec<&'static str> {
        let has_stream = |stream_name: &str| {
            self.streams.iter().any(|recipe_stream_name| recipe_stream_name == stream_name)
        };
        let is_i3d = self.encoder == ClipNetwork::I3d;
        let network_requirements = [
            ("i3d-rgb", is_i3d && (has_stream("rgb") || has_stream("depth"))),
            ("i3d-flow", is_i3d && has_stream("flow")),
            ("c3d", self.encoder == ClipNetwork::C3d),
            ("siglip", self.encoder == ClipNetwork::Siglip),
            ("raft", has_stream("flow") && self.flow_method == FlowMethod::Raft),
            ("midas", has_stream("depth")),
            ("pca", self.weights.contains_key("pca")),
        ];
        network_requirements
            .into_iter()
            .filter_map(|(network_name, is_required)| is_required.then_some(network_name))
            .collect()
    }

    /// Returns this recipe restricted to `stream_names`, or `None` if it does not include all of them.
    pub fn select_streams(&self, stream_names: &[String]) -> Option<Self> {
        let mut selected_recipe = Self { streams: stream_names.into(), ..self.clone() };
        let network_names = selected_recipe.networks();
        selected_recipe.weights.retain(|network_name, _| network_names.contains(&network_name.as_str()));
        stream_names.iter().all(|stream_name| self.streams.contains(stream_name)).then_some(selected_recipe)
    }

    /// Describes the settings of `actual_recipe` that differ from this recipe's, for the streams common to both.
    /// Returns `None` if the two recipes produce interchangeable features.
    pub fn describe_mismatch(&self, actual_recipe: &Self) -> Option<String> {
        let common_stream_names: Vec<_> = self
            .streams
            .iter()
            .filter(|stream_name| actual_recipe.streams.contains(stream_name))
            .cloned()
            .collect();
        let expected_settings = self.select_streams(&common_stream_names)?.format_settings();
        let actual_settings = actual_recipe.select_streams(&common_stream_names)?.format_settings();
        let differences: Vec<_> = expected_settings
            .iter()
            .zip(&actual_settings)
            .filter(|(expected_setting, actual_setting)| expected_setting != actual_setting)
            .map(|((setting_name, expected_value), (_, actual_value))| {
                format!("{setting_name} is {actual_value}, expected {expected_value}")
            })
            .collect();
        (!differences.is_empty()).then(|| format!("another recipe ({})", differences.join("; ")))
    }

    /// Returns the name and value of each setting that affects the features.
    fn format_settings(&self) -> [(&'static str, String); 12] {
        let weight_hashes: Vec<_> = self
            .weights
            .iter()
            .map(|(network_name, hash)| format!("{network_name}={}", hash.get(..16).unwrap_or(hash)))
            .collect();
        let has_flow_stream = self.streams.iter().any(|stream_name| stream_name == "flow");
        let (flow_method, flow_quantization, flow_iteration_count) = if has_flow_stream {
            (self.flow_method, self.flow_quantization, self.flow_iteration_count)
        } else {
            (FlowMethod::default(), FlowQuantization::default(), 0)
        };
        let short_side = if self.framing == Framing::Centre { self.short_side } else { self.crop };
        [
            ("fps", self.fps.to_string()),
            ("framing", format!("{:?}", self.framing)),
            ("short_side", short_side.to_string()),
            ("crop", self.crop.to_string()),
            ("window", self.window.to_string()),
            ("stride", self.stride.to_string()),
            ("placement", format!("{:?}", self.placement)),
            ("encoder", format!("{:?}", self.encoder)),
            ("flow_method", format!("{flow_method:?}")),
            ("flow_quantization", format!("{flow_quantization:?}")),
            ("flow_iterations", flow_iteration_count.to_string()),
            ("weights", weight_hashes.join(" ")),
        ]
    }
}
