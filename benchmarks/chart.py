"""Jobs a second as an SVG bar chart, which reads on light and dark pages."""

from benchmarks.harness import NAMES
from benchmarks.peer_parts import PEERS

_PEERS = {
    "ours": "shop-jobs",
    "graphile": "Graphile Worker (Node.js)",
    "oban": "Oban for Python",
    "pgqueuer": "PgQueuer",
    "pgqueuer-100": "PgQueuer, batches of 100",
}
_LEFT, _WIDTH, _LINE = 270, 400, 22


def chart(figures):
    shown = {"ours", *(peer for peers in PEERS.values() for peer in peers)}
    rates = {
        key[1:]: figures.median(key) for key in figures if key[0] == "jobs" and key[2] in shown
    }
    parts, top, last = ['<text x="0" y="14" font-weight="bold">Jobs done a second</text>'], 20, None
    for (backend, peer), rate in rates.items():
        if backend != last:
            top, last = top + 10, backend
            parts.append(f'<text x="0" y="{top + 13}" font-weight="bold">{NAMES[backend]}</text>')
        width = _WIDTH * rate / max(rates.values())
        colour = "#4a76e8" if peer == "ours" else "#9aa3b5"
        parts += [
            f'<text x="{_LEFT - 8}" y="{top + 13}" text-anchor="end">{_PEERS.get(peer, peer.title())}</text>',
            f'<rect x="{_LEFT}" y="{top}" width="{width:.0f}" height="17" rx="2" fill="{colour}"/>',
            f'<text x="{_LEFT + width + 6:.0f}" y="{top + 13}">{rate:,.0f}</text>',
        ]
        top += _LINE
    frame = f'viewBox="0 0 740 {top}" width="740" font-family="sans-serif" font-size="13" fill="#737c8f"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *parts, "</svg>\n"])
