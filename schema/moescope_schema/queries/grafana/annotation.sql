-- Grafana shows the text as HTML.
SELECT time, timeEnd, encodeXMLComponent(events.text) AS text FROM catalogue_query AS events ORDER BY time
