//! Maps the Burn model's tensor names to those of the PyTorch reference, `benches/pytorch/drft.py`.

/// Returns the PyTorch name of the tensor `burn_name`, in a model whose streams are `stream_names`.
pub fn to_pytorch_name(burn_name: &str, stream_names: &[String]) -> String {
    let get_stream_name = |stream_index: &str| &stream_names[stream_index.parse::<usize>().unwrap()];
    let pytorch_name = match burn_name.split('.').collect::<Vec<_>>()[..] {
        ["text", "embedding"] => "text.embedding.weight".into(),
        ["text", "layers", layer_index, "forward", parameter_name] => {
            format!("text.lstm.{parameter_name}_l{layer_index}")
        }
        ["text", "layers", layer_index, "reverse", parameter_name] => {
            format!("text.lstm.{parameter_name}_l{layer_index}_reverse")
        }
        ["streams", stream_index, "embedding", "position"] => {
            format!("streams.{}.position.weight", get_stream_name(stream_index))
        }
        ["streams", stream_index, "embedding", "features", parameter_name] => {
            format!("streams.{}.embed.{parameter_name}", get_stream_name(stream_index))
        }
        ["streams", stream_index, ref suffix_components @ ..] => {
            format!("streams.{}.{}", get_stream_name(stream_index), suffix_components.join("."))
        }
        ["projections", stream_index, "hidden", parameter_name] => {
            format!("streams.{}.projection.0.{parameter_name}", get_stream_name(stream_index))
        }
        ["projections", stream_index, "out", parameter_name] => {
            format!("streams.{}.projection.2.{parameter_name}", get_stream_name(stream_index))
        }
        ["fusion", "weights", ref suffix_components @ ..] => {
            format!("fusion.{}", suffix_components.join("."))
        }
        ["head", ref suffix_components @ ..] => format!("regressor.{}", suffix_components.join(".")),
        _ => burn_name.into(),
    };
    pytorch_name.replace(".gamma", ".weight").replace(".beta", ".bias")
}
