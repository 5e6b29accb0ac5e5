<?xml version="1.0" encoding="UTF-8"?>
<testsuites tests="8" failures="3" disabled="1" errors="0" time="0" timestamp="2026-12-26T09:29:49.044" name="AllTests">
  <testsuite name="Gemm" tests="5" failures="2" disabled="1" skipped="1" errors="0" time="0" timestamp="2026-12-26T09:29:49.044">
    <testcase name="Pack" file="gemm_test.cc" line="2" status="run" result="completed" time="0" timestamp="2026-12-26T09:29:49.044" classname="Gemm">
      <properties>
        <property name="tile" value="128"/>
      </properties>
    </testcase>
    <testcase name="Unpack" file="gemm_test.cc" line="3" status="run" result="completed" time="0" timestamp="2026-12-26T09:29:49.044" classname="Gemm">
      <failure message="gemm_test.cc:3&#x0A;Expected equality of these values:&#x0A;  1 + 1&#x0A;    Which is: 2&#x0A;  3" type=""><![CDATA[gemm_test.cc:3
Expected equality of these values:
  1 + 1
    Which is: 2
  3]]></failure>
      <failure message="gemm_test.cc:3&#x0A;Value of: false&#x0A;  Actual: false&#x0A;Expected: true&#x0A;second [31m ÿ ]]&gt;" type=""><![CDATA[gemm_test.cc:3
Value of: false
  Actual: false
Expected: true
second [31m ÿ ]]>]]&gt;<![CDATA[]]></failure>
    </testcase>
    <testcase name="DISABLED_Old" file="gemm_test.cc" line="4" status="notrun" result="suppressed" time="0" timestamp="1970-01-01T00:00:00.000" classname="Gemm" />
    <testcase name="NeedsFp8" file="gemm_test.cc" line="5" status="run" result="skipped" time="0" timestamp="2026-12-26T09:29:49.044" classname="Gemm">
      <skipped message="gemm_test.cc:5&#x0A;no fp8"><![CDATA[gemm_test.cc:5
no fp8]]></skipped>
    </testcase>
    <testcase name="FailsThenSkips" file="gemm_test.cc" line="6" status="run" result="completed" time="0" timestamp="2026-12-26T09:29:49.044" classname="Gemm">
      <failure message="gemm_test.cc:6&#x0A;Failed&#x0A;early" type=""><![CDATA[gemm_test.cc:6
Failed
early]]></failure>
      <skipped message="gemm_test.cc:6&#x0A;"><![CDATA[gemm_test.cc:6
]]></skipped>
    </testcase>
  </testsuite>
  <testsuite name="Device" tests="1" failures="0" disabled="0" skipped="1" errors="0" time="0" timestamp="2026-12-26T09:29:49.044">
    <testcase name="Copy" file="gemm_test.cc" line="11" status="run" result="skipped" time="0" timestamp="1970-01-01T00:00:00.000" classname="Device">
      <skipped message="gemm_test.cc:11&#x0A;"><![CDATA[gemm_test.cc:11
]]></skipped>
    </testcase>
  </testsuite>
  <testsuite name="Sizes/Tiles" tests="2" failures="1" disabled="0" skipped="0" errors="0" time="0" timestamp="2026-12-26T09:29:49.044">
    <testcase name="Fit/0" value_param="64" file="gemm_test.cc" line="8" status="run" result="completed" time="0" timestamp="2026-12-26T09:29:49.044" classname="Sizes/Tiles" />
    <testcase name="Fit/1" value_param="256" file="gemm_test.cc" line="8" status="run" result="completed" time="0" timestamp="2026-12-26T09:29:49.044" classname="Sizes/Tiles">
      <failure message="gemm_test.cc:8&#x0A;Expected: (GetParam()) &lt; (200), actual: 256 vs 200" type=""><![CDATA[gemm_test.cc:8
Expected: (GetParam()) < (200), actual: 256 vs 200]]></failure>
    </testcase>
  </testsuite>
</testsuites>
