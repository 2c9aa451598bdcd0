import minigrad as mg
from benchmarks.scripts import problems
from minigrad import nn, optim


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
        for word in mg.unstack(self.embed(prefix), axis=1):
            attention = mg.softmax(state[:, None] @ memory.swapaxes(1, 2), axis=-1)
            context = (attention @ memory)[:, 0]
            state = self.decoder(mg.concatenate([word, context], axis=1), state)
            outputs.append(mg.concatenate([state, context], axis=1))
        return self.classify(mg.stack(outputs, axis=1))


model = Translator(problems.WORDS)
model.load_state_dict(problems.weights(model.state_dict()))
optimizer = optim.Adam(model.parameters(), lr=3e-3)


@mg.jit
def step(source, target):
    optimizer.zero_grad()
    logits = model(source, target[:, :-1])
    loss = nn.functional.cross_entropy(logits.flatten(0, 1), target[:, 1:].flatten())
    loss.backward()
    optimizer.step()
    return loss


print(*[step(*map(mg.Tensor, batch)).item() for batch in problems.sentence_pairs()])
