import torch
from torch import nn, optim

from benchmarks.scripts import problems


class Translator(nn.Module):
    def __init__(self, words, width=128):
        super().__init__()
        self.embed = nn.Embedding(words, width)
        self.encoder = nn.GRU(width, width, batch_first=True)
        self.decoder = nn.GRUCell(2 * width, width)
        self.classify = nn.Linear(2 * width, words)

    def forward(self, source, prefix):
        memory, _ = self.encoder(self.embed(source))  # (N, S, width)
        state, outputs = memory[:, -1], []
        for word in torch.unbind(self.embed(prefix), dim=1):
            attention = torch.softmax(state[:, None] @ memory.transpose(1, 2), dim=-1)
            context = (attention @ memory)[:, 0]
            state = self.decoder(torch.cat([word, context], dim=1), state)
            outputs.append(torch.cat([state, context], dim=1))
        return self.classify(torch.stack(outputs, dim=1))


model = Translator(problems.WORDS)
model.load_state_dict({k: torch.tensor(w) for k, w in problems.weights(model.state_dict()).items()})
optimizer = optim.Adam(model.parameters(), lr=3e-3, fused=True)


def step(source, target):
    optimizer.zero_grad()
    logits = model(source, target[:, :-1])
    loss = nn.functional.cross_entropy(logits.flatten(0, 1), target[:, 1:].flatten())
    loss.backward()
    optimizer.step()
    return loss


print(*[step(*map(torch.from_numpy, batch)).item() for batch in problems.sentence_pairs()])
