"""A model that writes: a decoder, and the encoder of its source unless it is a language model."""

import torch
from torch import Tensor, nn

from zhuyi.attention import padding_mask
from zhuyi.config.blueprint import Blueprint
from zhuyi.config.settings import Architecture
from zhuyi.layers.embedding import empty_table
from zhuyi.layers.loss import log_probabilities, smoothed_loss
from zhuyi.models.network import Network, Padded
from zhuyi.models.protocol import DecoderState, Memory
from zhuyi.models.recurrent import RecurrentDecoder, RecurrentEncoder
from zhuyi.models.transformer import TransformerDecoder, TransformerEncoder

_ENCODERS: dict[str, type[TransformerEncoder | RecurrentEncoder]] = {
    "transformer": TransformerEncoder,
    "recurrent": RecurrentEncoder,
}
_DECODERS: dict[str, type[TransformerDecoder | RecurrentDecoder]] = {
    "transformer": TransformerDecoder,
    "recurrent": RecurrentDecoder,
}


class EncoderDecoder(Network):
    """A target begins with the start token, which is read but not predicted. A language model's source is None."""

    def __init__(self, architecture: Architecture, source_vocabulary: int, target_vocabulary: int) -> None:
        blueprint = architecture if isinstance(architecture, Blueprint) else Blueprint.of(architecture)
        super().__init__(blueprint)
        with torch.device("meta"):
            target = empty_table(target_vocabulary, blueprint.width)
            target.padding_idx = blueprint.padding_token
            source = target if blueprint.shared_vocabulary else empty_table(source_vocabulary, blueprint.width)
            self.encoder = _ENCODERS[blueprint.encoder](blueprint, source) if blueprint.encoder_layers else None
            self.decoder = _DECODERS[blueprint.decoder](blueprint, target)

    def encode(self, source: Padded | None) -> Memory | None:
        return None if self.encoder is None or source is None else self.encoder(*source)

    def start(self, source: Padded | None) -> DecoderState:
        return self.decoder.start(self.encode(source))

    def forward(self, source: Padded | None, target: Padded) -> Tensor:
        """The log-probability of each target token, `[batch, target length - 1]`; zero at padding."""
        states, wanted, real = self._teacher_forced(source, target)
        values = log_probabilities(states, *self.decoder.output_layer, wanted)
        return values.new_zeros(real.shape).masked_scatter(real, values)

    def loss(
        self, source: Padded | None, target: Padded, smoothing: float, counted: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Summed over the target tokens, or those `counted` `[batch, length]`: with label smoothing, and without."""
        states, wanted, _ = self._teacher_forced(source, target, counted)
        return smoothed_loss(states, *self.decoder.output_layer, wanted, smoothing)

    def _teacher_forced(
        self, source: Padded | None, target: Padded, counted: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """States `[tokens, width]`, the tokens that they predict, and a mask of where those lie."""
        states = self.decoder(target.tokens[:, :-1], self.start(source)).states
        real = padding_mask(target.lengths - 1, states.shape[1]) if counted is None else counted[:, 1:]
        places = real.flatten().nonzero().flatten()
        return states.flatten(0, 1).index_select(0, places), target.tokens[:, 1:].flatten()[places], real

    def initialise(self, seed: int, target_counts: Tensor) -> None:
        """Random weights. The output starts from how often each target token occurs, `[vocabulary]`."""
        generator = torch.Generator().manual_seed(seed)
        self.assign({name: self._initial(name, p.shape, generator) for name, p in self.named_parameters()})
        prior = target_counts.float().log1p()
        self.assign({"decoder.output_bias": prior - prior.mean()})

    def _initial(self, name: str, shape: torch.Size, generator: torch.Generator) -> Tensor:
        if name.endswith("bias_ih_l0") and self.blueprint.cell == "lstm":  # The forget gates start open.
            return torch.tensor([0.0, 1.0, 0.0, 0.0]).repeat_interleave(shape[0] // 4)
        if len(shape) == 1:
            return torch.zeros(shape) if "bias" in name else torch.ones(shape)
        if name.endswith("score.weight"):  # A bilinear score starts as the scaled dot product.
            scale = self.get_submodule(name.removesuffix(".score.weight")).scale
            return torch.eye(shape[-1]).repeat(shape[0], 1, 1) * (shape[-1] ** -0.5 if scale is None else 1)
        if name.endswith("embedding.weight"):
            return torch.randn(shape, generator=generator) * (4 * shape[1]) ** -0.5
        if not self.blueprint.norm_first:
            return nn.init.xavier_uniform_(torch.empty(shape), generator=generator)
        if name.endswith("output.weight"):  # Each block starts as the identity.
            return torch.zeros(shape)
        return torch.randn(shape, generator=generator) * (3 * shape[1]) ** -0.5
