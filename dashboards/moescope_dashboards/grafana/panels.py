"""Each kind of chart as a Grafana panel."""

from collections.abc import Callable

from grafana_foundation_sdk.builders import barchart, common, heatmap, stat, table, timeseries
from grafana_foundation_sdk.builders.dashboard import FieldColor, ThresholdsConfig
from grafana_foundation_sdk.models import common as choices
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.heatmap import HeatmapColorMode

from moescope_dashboards.catalogue.filters import describe, filters_of
from moescope_dashboards.catalogue.types import Dashboard, Kind, Limits, Panel, Unit
from moescope_dashboards.grafana.links import drill_down
from moescope_dashboards.grafana.queries import DATA_SOURCE, escaped_columns, panel_query

Chart = stat.Panel | timeseries.Panel | barchart.Panel | table.Panel | heatmap.Panel

UNITS = {
    Unit.NUMBER: "none",
    Unit.COUNT: "short",
    Unit.ID: "none",
    Unit.SHARE: "percentunit",
    Unit.RATIO: "suffix:x",
    Unit.PER_SECOND: "si:/s",
    Unit.MICROSECONDS: "µs",
    Unit.SECONDS: "s",
    Unit.TIME: "dateTimeAsIso",
    Unit.TEXT: "string",  # or a request called 007 would be shown, and linked to, as 7
    Unit.STATUS: "string",
}
# From Okabe and Ito's colours, which the colour-blind can tell apart.
BLUE, ORANGE, VERMILION, GREY = "#0072b2", "#e69f00", "#d55e00", "#808080"
STATUS_COLOURS = {"ok": BLUE, "info": "#56b4e9", "warning": ORANGE, "critical": VERMILION, "unknown": GREY}
SAFE_PALETTE = "palette-colorblind"  # new in Grafana 13, and not yet in the SDK
SERIES_POINTS, HEATMAP_COLUMNS = 360, 120
NO_CELL_IS_LOWER = -1e30


def chart(dashboard: Dashboard, panel: Panel) -> Chart:
    built = CHARTS[panel.kind](panel)
    built.title(panel.title).description(describe(dashboard, panel))
    built.datasource(DATA_SOURCE).with_target(
        panel_query(panel, [each.name for each in filters_of(dashboard)])
    )
    built.no_value(panel.empty)
    if panel.kind != Kind.STAT:  # the sentence is for an empty panel, and not for each missing value
        for field_type in ("number", "time"):
            built.override_by_field_type(field_type, _properties({"noValue": "-"}))
        built.override_by_field_type("string", _properties({"noValue": "", "unit": UNITS[Unit.TEXT]}))
    if panel.link:
        link = drill_down(dashboard, panel, panel.link)
        if panel.kind == Kind.TABLE:
            names = [column.name for column in panel.columns]
            for name in [each for each in names if each in panel.link.sets.values()] or names[:1]:
                built.override_by_name(name, _properties({"links": [link.build()]}))
        else:
            built.data_links([link])
    return built


def _stat(panel: Panel) -> Chart:
    # As "all values", of which there is one: only then can a link read the row's other columns.
    value = common.ReduceDataOptions().values(True).fields("/^value$/")
    built = (
        stat.Panel().unit(UNITS[panel.unit]).reduce_options(value).text_mode(choices.BigValueTextMode.VALUE)
    )
    built.graph_mode(choices.BigValueGraphMode.NONE)
    if not panel.limits:
        return built.color_mode(choices.BigValueColorMode.NONE)
    unknown = model.DashboardSpecialValueMapOptions(
        model.SpecialValueMatch.NULL_AND_NAN, model.ValueMappingResult(color=GREY)
    )
    built.mappings([model.SpecialValueMap(options=unknown)])  # or no data would have the lowest step's colour
    built.color_scheme(FieldColor().mode(model.FieldColorModeId.THRESHOLDS))
    return built.color_mode(choices.BigValueColorMode.VALUE).thresholds(_thresholds(panel.limits))


def _thresholds(limits: Limits) -> ThresholdsConfig:
    colours = (VERMILION, ORANGE, BLUE) if limits.critical < limits.warning else (BLUE, ORANGE, VERMILION)
    starts = (None, *sorted((limits.warning, limits.critical)))
    steps = [model.Threshold(start, colour) for start, colour in zip(starts, colours, strict=True)]
    return ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps)


def _series(panel: Panel) -> Chart:
    built = timeseries.Panel().display_name("${__field.labels.series}").max_data_points(SERIES_POINTS)
    built.color_scheme(FieldColor().mode(SAFE_PALETTE))  # type: ignore[arg-type]
    built.unit(UNITS[panel.unit]).line_width(2).legend(_legend().show_legend(True))
    built.tooltip(_tooltip().mode(choices.TooltipDisplayMode.MULTI))
    if panel.is_stacked:
        built.stacking(common.StackingConfig().mode(choices.StackingMode.NORMAL)).fill_opacity(40)
    if panel.dashed:
        grey = model.FieldColor(model.FieldColorModeId.FIXED, GREY)
        style = {"custom.lineStyle": choices.LineStyle("dash", [10, 10]), "color": grey}
        built.override_by_name(panel.dashed, _properties(style))
    return built


def _bars(panel: Panel) -> Chart:
    built = barchart.Panel().x_field("label").display_name(panel.axes[1] or panel.title)
    built.color_scheme(FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color(BLUE))
    built.override_by_name("label", _properties({"displayName": panel.axes[0] or "label"}))
    built.unit(UNITS[panel.unit]).axis_soft_min(0).x_tick_label_spacing(30)
    return built.legend(_legend().show_legend(False)).tooltip(_tooltip())


def _table(panel: Panel) -> Chart:
    built = table.Panel().cell_height(choices.TableCellHeight.SM)
    for column in panel.columns:
        properties: dict[str, object] = {"displayName": column.title, "unit": UNITS[column.unit]}
        if column.unit == Unit.TEXT:
            properties["custom.inspect"] = True  # for what is too long for its cell
        if column.unit == Unit.STATUS:
            colours = {name: model.ValueMappingResult(color=each) for name, each in STATUS_COLOURS.items()}
            properties["mappings"] = [model.ValueMap(options=colours)]
            properties["color"] = model.FieldColor(model.FieldColorModeId.FIXED, "text")
            properties["custom.cellOptions"] = choices.TableColorTextCellOptions()
        built.override_by_name(column.name, _properties(properties))
    for_link = {*panel.link.sets.values(), *escaped_columns(panel).values()} if panel.link else set()
    for name in sorted(for_link - {column.name for column in panel.columns}):
        built.override_by_name(name, _properties({"custom.hidden": True}))
    return built


def _heatmap(panel: Panel) -> Chart:
    """Grafana draws one wide frame: x, and then a field for each line."""
    matrix = {"rowField": "x", "columnField": "y", "valueField": "value", "emptyValue": "null"}
    built = heatmap.Panel().with_transformation(
        model.DataTransformerConfig("groupingToMatrix", options=matrix)
    )
    colours = heatmap.HeatmapColorOptions().mode(HeatmapColorMode.SCHEME).steps(64).scheme("Viridis")
    if panel.midpoint:  # the scale's ends are fixed numbers, and nothing says how far they should be from 0
        colours.scheme("RdBu").min(0).max(2 * panel.midpoint)
    built.calculate(False).color(colours).cell_gap(0).max_data_points(HEATMAP_COLUMNS).show_legend()
    built.filter_values(heatmap.FilterValueRange().le(NO_CELL_IS_LOWER))  # by default, it hides idle experts
    built.rows_frame(
        heatmap.RowsHeatmapOptions().layout(choices.HeatmapCellLayout.UNKNOWN).value(panel.title)
    )
    built.y_axis(heatmap.YAxisConfig().axis_label(panel.axes[1]).reverse(True))
    built.cell_values(heatmap.CellValues().unit(UNITS[panel.unit]))
    return built.tooltip(heatmap.HeatmapTooltip().mode(choices.TooltipDisplayMode.SINGLE))


def _legend() -> common.VizLegendOptions:
    legend = common.VizLegendOptions().display_mode(choices.LegendDisplayMode.LIST)
    return legend.placement(choices.LegendPlacement.BOTTOM)


def _tooltip() -> common.VizTooltipOptions:
    return (
        common.VizTooltipOptions().mode(choices.TooltipDisplayMode.SINGLE).sort(choices.SortOrder.DESCENDING)
    )


def _properties(values: dict[str, object]) -> list[model.DynamicConfigValue]:
    return [model.DynamicConfigValue(name, value) for name, value in values.items()]


CHARTS: dict[Kind, Callable[[Panel], Chart]] = {
    Kind.STAT: _stat,
    Kind.SERIES: _series,
    Kind.BARS: _bars,
    Kind.TABLE: _table,
    Kind.HEATMAP: _heatmap,
    Kind.TIME_HEATMAP: _heatmap,
}
