"""The words with which people and spreadsheets label a row of totals or averages."""

import re
from enum import Enum


class SummaryKind(Enum):
    TOTAL = """
        total totals subtotal subtotals sum summe gesamt gesamtsumme zwischensumme insgesamt
        ergebnis gesamtergebnis teilergebnis somme totaux suma totales totale somma subtotale soma
        totais totaal eindtotaal subtotaal som summa totalt totalsumma ialt yhteensä razem ogółem
        celkem součet spolu összesen összeg végösszeg toplam ukupno skupaj jumlah tổng σύνολο
        άθροισμα итого итог всего сумма разом всього усього общо المجموع الإجمالي รวม
        合計 小計 総計 合计 小计 总计 總計 总和 求和 汇总 集計 합계 총계 소계 총합계 ∑ Σ
    """
    AVERAGE = """
        average averages avg mean mittelwert durchschnitt mittel moyenne promedio media média medie
        gemiddelde gemiddeld medel medelvärde genomsnitt gennemsnit middel gjennomsnitt keskiarvo
        średnia průměr priemer átlag ortalama prosjek среднее середнє μέσος المتوسط ממוצע เฉลี่ย
        平均 平均值 平均値 평균 Ø
    """
    STATISTIC = """
        min minimum mínimo minimo max maximum máximo massimo median mediana médiane mediaan
        all overall summary result sd dev deviation
        count anzahl nombre cuenta conteggio aantal std stdev stddev standardabweichung
        минимум максимум количество 最小 最大 最小值 最大值 最小値 最大値
    """


_KIND_OF = {word.casefold(): kind for kind in SummaryKind for word in kind.value.split()}
_QUALIFIER = re.compile(r"grand|sub|sous|standard|g[eé]n[eé]rale?|geral|complessivo|genel|общий")
_WORD = re.compile(r"[^\s\d:.,;*=#()\[\]-]+")


def summary_in(cell: str) -> SummaryKind | None:
    """Finds such a word in a label like `Total`, `Summe:` or `north total`."""
    kinds = [_KIND_OF[word] for word in _WORD.findall(cell[:80].casefold()) if word in _KIND_OF]
    return min(kinds, key=list(SummaryKind).index) if kinds else None


def is_only_summary(cell: str) -> bool:
    """True for `Grand total` and `Average (3 runs)`, but not `Total pressure` or `max-2`."""
    label = cell[:80].casefold().partition("(")[0]
    words = [word for word in _WORD.findall(label) if not _QUALIFIER.fullmatch(word)]
    return bool(words) and _KIND_OF.keys() >= set(words) and not re.search(r"\d", label)
