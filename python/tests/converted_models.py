"""Small float models for the tests of convert()."""

import torch
from torch import nn
from transformers.models.bart.modeling_bart import BartScaledWordEmbedding
from transformers.pytorch_utils import Conv1D


class Everything(nn.Module):
    """Has a layer of each kind. fixtures/converted-v1.pt holds its state, so it must not change."""

    IDS = torch.tensor([[3, 1, 1, 0, 8], [2, 7, 4, 5, 6]])

    def __init__(self):
        super().__init__()
        self.words, self.bag = nn.Embedding(9, 4), nn.EmbeddingBag(9, 4)
        self.scaled = BartScaledWordEmbedding(9, 4, 0, embed_scale=0.5)
        self.lstm = nn.LSTM(4, 3, 2, bidirectional=True, proj_size=2, batch_first=True)
        self.gru = nn.GRU(4, 4, bias=False, batch_first=True)
        self.cell = nn.LSTMCell(4, 4)
        self.attention = nn.MultiheadAttention(4, 2, add_bias_kv=True, kdim=3, batch_first=True)
        self.transformer = nn.Transformer(4, 2, 1, 1, 6, batch_first=True)
        self.conv = Conv1D(3, 4)
        self.head = nn.Linear(4, 9)
        self.head.weight = self.words.weight
        nn.init.normal_(self.conv.weight)

    def forward(self, ids):
        x = self.words(ids) + self.scaled(ids)
        x = x + self.lstm(x)[0] + self.gru(x)[0] + self.cell(self.bag(ids))[0][:, None]
        x = x + self.attention(x, self.conv(x), x)[0]
        return self.head(x + self.transformer(x, x))
